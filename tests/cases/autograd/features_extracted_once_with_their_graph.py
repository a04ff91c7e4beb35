# /// case
# title = "A fixed encoder's features are computed once, without no_grad"
# kind = "autograd"
# gpus = 0
# raises = "backward through the graph a second time"
# facts = ["features"]
# rule = "graph-used-twice"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))
encoder, probe = nn.Linear(3, 4), nn.Linear(4, 3)
features = encoder(x).tanh()
opt = torch.optim.SGD(probe.parameters(), lr=0.1)

# %% train
for epoch in range(3):
    opt.zero_grad()
    F.cross_entropy(probe(features), y).backward()
    opt.step()

# %% check
assert epoch == 2
