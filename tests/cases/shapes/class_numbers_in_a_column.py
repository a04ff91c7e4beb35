# /// case
# title = "Labels from a one-column table reach cross-entropy, in training and in validation"
# kind = "shape-mismatch"
# gpus = 0
# raises = "multi-target"
# facts = ["12, 1", "y"]
# rule = "column-against-flat"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 4, (12, 1))
model, criterion = nn.Linear(3, 4), nn.CrossEntropyLoss()

# %% train
loss = criterion(model(x), y)
loss.backward()
with torch.no_grad():
    held_out = criterion(model(x[:4]), y[:4])

# %% check
assert torch.allclose(loss, criterion(model(x), y[:, 0]))
