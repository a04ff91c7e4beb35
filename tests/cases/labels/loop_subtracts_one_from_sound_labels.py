# /// case
# title = "The loop makes -1 out of labels that were right: no row is unlabelled"
# kind = "label-range"
# rule = "label-without-a-class"
# gpus = 0
# raises = "Target -1 is out of bounds"
# facts = ["-1", "y - 1"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = TensorDataset(torch.randn(24, 3), torch.arange(24) % 4)
net = nn.Linear(3, 4)

# %% train
for x, y in DataLoader(rows, batch_size=8):
    F.cross_entropy(net(x), y - 1).backward()
