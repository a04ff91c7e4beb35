# /// case
# title = "The table counts NaN as a value, so its last row is free, but NaN's code is -1"
# kind = "index-range"
# rule = "missing-category"
# gpus = 0
# raises = "index out of range in self"
# facts = ["-1", "colour"]
# ///

# %% setup
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
cars = pd.DataFrame({"colour": ["red", "blue", None, "grey"] * 6})
colour = torch.tensor(cars["colour"].astype("category").cat.codes.tolist())
table = nn.Embedding(len(cars["colour"].unique()), 4)

# %% train
for (codes,) in DataLoader(TensorDataset(colour), batch_size=8):
    vectors = table(codes)

# %% reference_fix
for (codes,) in DataLoader(TensorDataset(colour), batch_size=8):
    vectors = table(codes + 1)

# %% check
assert len(vectors[:4].unique(dim=0)) == 4
