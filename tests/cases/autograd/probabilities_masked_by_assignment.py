# /// case
# title = "A column of the softmax is overwritten in the loop"
# kind = "autograd"
# gpus = 0
# raises = "modified by an inplace operation"
# facts = ["probs[:, 0]"]
# rule = "changed-in-place"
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
    probs = model(x).softmax(1)
    probs[:, 0] = 0.1
    loss = F.nll_loss(probs.log(), y)
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
