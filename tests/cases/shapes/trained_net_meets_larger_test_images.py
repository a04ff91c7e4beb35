# /// case
# title = "A trained layer must not be replaced because the test images are larger"
# kind = "shape-mismatch"
# gpus = 0
# raises = "cannot be multiplied"
# facts = ["72", "128"]
# rule = "linear-after-flatten"
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 2))
model(torch.randn(4, 1, 8, 8)).sum().backward()
large = torch.randn(4, 1, 10, 10)

# %% train
model.eval()
predicted = model(large).argmax(1)
