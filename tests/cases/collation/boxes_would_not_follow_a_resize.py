# /// case
# title = "Photos of two sizes carry box coordinates"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "unequal-image-sizes"
# facts = ["photo"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
shots = [{"photo": torch.rand(3, 8 + i % 2, 8 + i % 2), "box": torch.tensor([1.0, 1, 5, 5])} for i in range(8)]

# %% train
first = next(iter(DataLoader(shots, 4)))
