# /// case
# title = "An earlier error is kept, and its traceback with it"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["traceback"]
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


def attempt():
    hidden = model[0](x.cuda())
    half = hidden[:1300].clone()
    raise KeyError("an earlier mistake")

# %% setup
try:
    attempt()
except KeyError as error:
    failure = error

# %% train
for rows in torch.arange(2048).split(256):
    loss = F.cross_entropy(model(x[rows].cuda()), y[rows].cuda())
    loss.backward()

# %% check
assert rows[-1] == 2047
