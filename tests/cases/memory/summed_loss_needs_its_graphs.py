# /// case
# title = "Detaching the running total would stop all learning"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["total"]
# rule = "results-kept-on-gpu"
# memory = "2MB"
# advice_only = true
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
total = 0
for rows in torch.arange(2048).split(128):
    total += F.cross_entropy(model(x[rows].cuda()), y[rows].cuda())
total.backward()
