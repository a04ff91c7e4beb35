# /// case
# title = "The float targets are quantities, which a cast would cut short"
# kind = "dtype"
# gpus = 0
# raises = ["expected target dtype", "expected scalar type Long"]
# rule = "float-labels"
# facts = ["float32"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = TensorDataset(torch.rand(20, 3), torch.rand(20) * 2)
net = nn.Linear(3, 3)

# %% train
seen = 0
for x, y in DataLoader(rows, batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)
