# /// case
# title = "A table indexed by label is split, and the lookup loses the device"
# kind = "scatter"
# gpus = 2
# raises = "device-side assert"
# rule = "shared-argument-is-split"
# facts = ["prototypes", "10"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Pull(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, 4)

    def forward(self, x, y, prototypes):
        return (self.embed(x) - prototypes[y]).square().sum(1)


pull, prototypes = nn.DataParallel(Pull().cuda()), torch.randn(10, 4).cuda()

# %% train
distances = pull(torch.randn(4, 3).cuda(), torch.tensor([9, 1, 7, 2]).cuda(), prototypes)
print(distances.sum().item())

# %% check
assert distances.shape == (4,)
