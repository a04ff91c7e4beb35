# /// case
# title = "The ids were scaled with the other columns"
# kind = "dtype"
# gpus = 0
# raises = "indices"
# rule = "float-ids"
# facts = ["float32"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
table = nn.Embedding(5, 2)
users = torch.arange(5) / 5

# %% train
table(users).sum().backward()
