# /// case
# title = "The user's own check speaks of devices, and all tensors are where they belong"
# kind = "unrelated"
# gpus = 2
# raises = "on the same device"
# cause = "Two sensor readings come from different instruments."
# facts = []
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
net = nn.DataParallel(nn.Linear(4, 2).cuda())


def compare(first, second, serials):
    if len(set(serials)) > 1:
        raise ValueError("both readings must be recorded on the same device")
    return net(first) - net(second)

# %% train
gap = compare(torch.randn(4, 4), torch.randn(4, 4), ["A1", "B7"])
