# /// case
# title = "A table is grown through .data while the last loss lives on"
# kind = "autograd"
# gpus = 0
# raises = "invalid gradient"
# facts = ["last_loss", "5", "7"]
# rule = "resized-under-old-graph"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
table = nn.Embedding(5, 2)
opt = torch.optim.Adam(table.parameters())
last_loss = table(torch.arange(5)).sum()
last_loss.backward()
opt.step()
opt.zero_grad()

# %% setup
table.weight.data = torch.cat([table.weight.data, torch.zeros(2, 2)])

# %% train
table(torch.arange(7)).sum().backward()
opt.step()

# %% check
assert table.weight[6].abs().sum() > 0
