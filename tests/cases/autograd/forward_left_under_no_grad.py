# /// case
# title = "A forward pass copied from evaluation keeps its no_grad"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["no_grad"]
# rule = "loss-cut-off"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))
model = nn.Linear(3, 3)

# %% train
for epoch in range(2):
    model.zero_grad()
    with torch.no_grad():
        out = model(x)
    loss = F.cross_entropy(out, y)
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
