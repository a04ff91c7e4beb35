# /// case
# title = "One empty cell makes the label column float"
# kind = "dtype"
# gpus = 0
# raises = ["expected target dtype", "expected scalar type Long"]
# rule = "float-labels"
# facts = ["14", "float64"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np

grades = np.array([np.nan if i == 14 else i % 3 for i in range(20)])
rows = TensorDataset(torch.rand(20, 3), torch.from_numpy(grades))
net = nn.Linear(3, 3)

# %% train
seen = 0
for x, y in DataLoader(rows, batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 19
