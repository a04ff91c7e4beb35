# /// case
# title = "Features and classes come from one float64 array, in a dataset made in the loop's header"
# kind = "dtype"
# gpus = 0
# raises = "same dtype"
# rule = "float64-data"
# facts = ["float64"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np

table = np.c_[np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 2]


class Table(Dataset):
    def __init__(self, values):
        self.x, self.y = torch.from_numpy(values[:, :3]), torch.from_numpy(values[:, 3])

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i], self.y[i]


net = nn.Linear(3, 2)

# %% train
seen = 0
for x, y in DataLoader(Table(table), batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20
