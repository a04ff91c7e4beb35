# /// case
# title = "Evaluation must keep its last row"
# kind = "shape-mismatch"
# gpus = 0
# raises = "more than 1 value"
# facts = ["eval", "33"]
# rule = "batchnorm-batch-of-one"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X, Y = torch.randn(33, 4), torch.randn(33, 1)
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

# %% train
with torch.no_grad():
    guesses = [model(x) for x, _ in DataLoader(TensorDataset(X, Y), batch_size=8)]

# %% check
assert len(torch.cat(guesses)) == 33
