# /// case
# title = "Each fold's rows are chosen by a SubsetRandomSampler, for validation too"
# facts = ["held_out", "oof[second]"]
# kind = "silent"
# guard = true
# rule = "predictions-in-shuffled-order"
# ///

# %% setup
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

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
folds = [(np.arange(24), np.arange(24, 48)), (np.arange(24, 48), np.arange(24))]

# %% train
oof = np.zeros(48)
for first, second in folds:
    model = nn.Linear(1, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    loader = DataLoader(rows, 8, sampler=SubsetRandomSampler(first))
    held_out = DataLoader(rows, 8, sampler=SubsetRandomSampler(second))
    fit(loader)
    oof[second] = predict(held_out)

# %% check
assert (oof[second] == model(X[second]).argmax(1).numpy()).all()
assert isinstance(loader.sampler, SubsetRandomSampler)
