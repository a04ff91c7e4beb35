# /// case
# title = "The weights and gradients fit, and Adam's state does not"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["optimizer state"]
# rule = "model-too-large"
# memory = "2MB"
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Linear(400, 400).cuda()
opt = torch.optim.Adam(model.parameters())

# %% train
for step in range(2):
    model(torch.randn(4, 400).cuda()).sum().backward()
    opt.step()
