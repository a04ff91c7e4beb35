# /// case
# title = "torch.tensor copies two losses out of their graph"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["torch.tensor"]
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
    out = model(x)
    loss = torch.tensor([F.cross_entropy(out, y), out.pow(2).mean()]).sum()
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
