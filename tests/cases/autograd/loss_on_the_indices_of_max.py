# /// case
# title = "The loss gets the indices from torch.max"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["max"]
# rule = "loss-cut-off"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))
model, criterion = nn.Linear(3, 3), nn.L1Loss()

# %% train
for epoch in range(2):
    model.zero_grad()
    outputs = model(x)
    _, preds = torch.max(outputs, 1)
    loss = criterion(preds.float(), y.float())
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
