# /// case
# title = "A loss function adds up Python numbers"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["item"]
# rule = "loss-cut-off"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(6, 3), torch.randn(6, 1)
model = nn.Linear(3, 1)


def my_loss(out, y):
    total = F.mse_loss(out, y).item() + 0.1 * out.abs().mean().item()
    return torch.tensor(total)

# %% train
for epoch in range(2):
    my_loss(model(x), y).backward()

# %% check
assert model.weight.grad.abs().sum() > 0
