# /// case
# title = "An earlier cell left gradients switched off"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["set_grad_enabled"]
# rule = "loss-cut-off"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model, x = nn.Linear(3, 1), torch.randn(6, 3)
torch.set_grad_enabled(False)

# %% train
loss = model(x).sum()
loss.backward()

# %% check
assert model.weight.grad is not None
