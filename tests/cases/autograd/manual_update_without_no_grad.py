# /// case
# title = "Gradient descent by hand updates its leaves while recording"
# kind = "autograd"
# gpus = 0
# raises = "a leaf Variable that requires grad"
# facts = ["w", "no_grad"]
# rule = "weight-changed-in-place"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(20)
w, b = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)

# %% train
for step in range(40):
    ((w * x + b - 2 * x) ** 2).mean().backward()
    w -= 0.1 * w.grad
    b -= 0.1 * b.grad
    w.grad = b.grad = None

# %% check
assert abs(w.item() - 2) < 0.1
