# /// case
# title = "The rows are whole; the collator forgets a return"
# kind = "unrelated"
# gpus = 0
# raises = "NoneType"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = [(torch.rand(3), "a name") for _ in range(8)]


def scale(x):
    x / 2


def collate(items):
    return torch.stack([scale(x) for x, _ in items])

# %% train
next(iter(DataLoader(rows, 4, collate_fn=collate)))
