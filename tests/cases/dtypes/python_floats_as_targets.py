# /// case
# title = "The default collator makes float64 of Python floats"
# kind = "dtype"
# gpus = 0
# raises = "Double"
# rule = "float64-data"
# facts = ["float64"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = [{"x": torch.rand(3), "won": float(i % 2)} for i in range(20)]
net = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid(), nn.Flatten(0))

# %% train
for batch in DataLoader(rows, 5):
    loss = F.binary_cross_entropy(net(batch["x"]), batch["won"])
    loss.backward()

# %% check
assert loss.isfinite()
