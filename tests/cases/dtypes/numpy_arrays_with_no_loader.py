# /// case
# title = "Whole tensors from NumPy, with a held-out part"
# kind = "dtype"
# gpus = 0
# raises = "same dtype"
# rule = "float64-data"
# facts = ["float64", "X"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np

table = np.random.default_rng(0).normal(size=(40, 4))
X, y, X_test = torch.tensor(table[:30, :3]), torch.tensor(table[:30, 3:]), torch.tensor(table[30:, :3])
net = nn.Linear(3, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)

# %% train
for at in range(0, 30, 10):
    xb, yb = X[at : at + 10], y[at : at + 10]
    loss = nn.MSELoss()(net(xb), yb)
    opt.zero_grad()
    loss.backward()
    opt.step()
guess = net(X_test)

# %% check
assert guess.dtype == torch.float32 and len(guess) == 10
