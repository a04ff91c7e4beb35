# /// case
# title = "Features are collected under no_grad, but on the GPU"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["features"]
# rule = "results-kept-on-gpu"
# memory = "1MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(2048, 8), torch.randint(0, 3, (2048,))
model = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)).cuda()

# %% train
features = []
with torch.no_grad():
    for rows in x.split(128):
        features.append(model[:2](rows.cuda()))
features = torch.cat(features)

# %% check
assert features.shape == (2048, 128)
