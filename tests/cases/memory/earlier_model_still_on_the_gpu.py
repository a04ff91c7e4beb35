# /// case
# title = "A model from an earlier experiment fills the GPU"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["baseline"]
# rule = "leftovers-fill-gpu"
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
baseline = nn.Linear(650, 650).cuda()

# %% train
for rows in torch.arange(2048).split(256):
    loss = F.cross_entropy(model(x[rows].cuda()), y[rows].cuda())
    loss.backward()

# %% check
assert rows[-1] == 2047 and baseline.weight.shape == (650, 650)
