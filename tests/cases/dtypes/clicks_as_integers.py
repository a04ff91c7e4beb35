# /// case
# title = "Labels of 0 and 1 reach binary cross-entropy as int64"
# kind = "dtype"
# gpus = 0
# raises = "Long"
# rule = "integer-targets"
# facts = ["int64", "clicked"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = TensorDataset(torch.rand(20, 3), torch.arange(20) % 2)
net, criterion = nn.Linear(3, 1), nn.BCEWithLogitsLoss()

# %% train
for x, clicked in DataLoader(rows, 5):
    loss = criterion(net(x).squeeze(1), clicked)
    loss.backward()

# %% check
assert loss.isfinite()
