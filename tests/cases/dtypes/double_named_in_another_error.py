# /// case
# title = "A float64 tensor is indexed wrongly, away from any model"
# kind = "unrelated"
# gpus = 0
# raises = "IndexError"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
net = nn.Linear(3, 1)
stats = torch.rand(4, dtype=torch.float64)

# %% train
net(torch.rand(2, 3))
stats[stats]
