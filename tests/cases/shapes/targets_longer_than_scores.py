# /// case
# title = "The same message, but the targets were not shifted"
# kind = "shape-mismatch"
# gpus = 0
# raises = "Expected target size"
# facts = ["4, 5, 6", "4, 7"]
# rule = "shape-mismatch"
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
scores, tags = torch.randn(4, 5, 6), torch.randint(0, 5, (4, 7))

# %% train
loss = F.cross_entropy(scores, tags)
