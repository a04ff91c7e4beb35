# /// case
# title = "The losses of three tasks on a GPU are added to a leaf on the CPU"
# kind = "autograd"
# gpus = 1
# rule = "sum-starts-as-a-leaf"
# raises = ["leaf Variable that requires grad", "same device"]
# facts = ["total", "requires_grad"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
heads = nn.ModuleList(nn.Linear(4, 1) for _ in range(3)).cuda()
x, y = torch.randn(8, 4).cuda(), torch.randn(8, 1).cuda()
optimizer = torch.optim.SGD(heads.parameters(), lr=0.1)


def joint_loss():
    total = torch.tensor(0.0, requires_grad=True)
    for head in heads:
        total += F.mse_loss(head(x), y) - 0.1 * head.bias.sum()
    total /= len(heads)
    return total

# %% train
for epoch in range(2):
    optimizer.zero_grad()
    joint_loss().backward()
    optimizer.step()

# %% reference_fix
for epoch in range(2):
    optimizer.zero_grad()
    (sum(F.mse_loss(head(x), y) - 0.1 * head.bias.sum() for head in heads) / 3).backward()
    optimizer.step()

# %% check
assert all(head.weight.grad.abs().sum() > 0 for head in heads)
