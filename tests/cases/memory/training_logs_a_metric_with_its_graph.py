# /// case
# title = "A metric from a second forward pass is kept in a list"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["history", "graph"]
# rule = "results-kept-on-gpu"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(2048, 8), torch.randint(0, 3, (2048,))
model = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)).cuda()
history = []

# %% train
for rows in torch.arange(2048).split(256):
    model.zero_grad()
    F.cross_entropy(model(x[rows].cuda()), y[rows].cuda()).backward()
    held_out = F.cross_entropy(model(x[:256].cuda()), y[:256].cuda())
    history.append(held_out)

# %% check
assert len(history) == 8
