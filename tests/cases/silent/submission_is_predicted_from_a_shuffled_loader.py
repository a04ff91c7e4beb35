# /// case
# title = "A cell that only predicts writes shuffled predictions beside their ids"
# facts = ["test_loader", "shuffled", "submission"]
# kind = "silent"
# guard = true
# rule = "predictions-in-shuffled-order"
# ///

# %% setup
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X = torch.randn(48, 1)
y = (X[:, 0] > 0).long().numpy()
rows = TensorDataset(X, torch.tensor(y))
model = nn.Linear(1, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)


def fit(loader):
    for xb, yb in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(xb), yb).backward()
        optimizer.step()


@torch.no_grad()
def predict(loader):
    return torch.cat([model(xb).argmax(1) for xb, _ in loader]).numpy()

# %% setup
def make_loader(dataset, shuffle=True):
    return DataLoader(dataset, batch_size=8, shuffle=shuffle)


test = pd.DataFrame({"id": np.arange(100, 148)})
names = ["negative", "positive"]
test_loader = make_loader(rows)

# %% train
preds = np.array([])
with torch.no_grad():
    for xb, _ in test_loader:
        preds = np.append(preds, model(xb).argmax(1).numpy())
submission = pd.DataFrame()
submission["id"] = test["id"]
submission["label"] = [names[int(index)] for index in preds]

# %% check
assert list(submission.label) == [names[index] for index in model(X).argmax(1)]
