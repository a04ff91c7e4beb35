# /// case
# title = "After training, the shuffled loader's predictions are compared with the array of labels"
# facts = ["loader", "shuffled", "`y`"]
# work_done = true
# kind = "silent"
# guard = true
# rule = "predictions-in-shuffled-order"
# ///

# %% setup
import numpy as np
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
settings = {"batch_size": 8, "shuffle": True}
loader = DataLoader(rows, **settings)
steps = []
optimizer.register_step_post_hook(lambda *_: steps.append(1))

# %% train
fit(loader)
accuracy = (predict(loader) == y).mean()

# %% check
assert accuracy == (model(X).argmax(1).numpy() == y).mean()
assert isinstance(loader.sampler, torch.utils.data.RandomSampler) and len(steps) == 6
