# /// case
# title = "Dropout with inplace=True follows a ReLU"
# kind = "autograd"
# gpus = 1
# raises = "modified by an inplace operation"
# facts = ["inplace", "Dropout"]
# rule = "changed-in-place"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))
model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.2, inplace=True), nn.Linear(8, 3)).cuda()

# %% train
for epoch in range(2):
    model.zero_grad()
    loss = F.cross_entropy(model(x.cuda()), y.cuda())
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
