# /// case
# title = "A list as long as the batch is meant for every replica, and the failure comes later"
# kind = "unrelated"
# gpus = 2
# raises = "ValueError"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Picker(nn.Module):
    def forward(self, x, columns):
        return x[:, columns]


net = nn.DataParallel(Picker())

# %% train
picked = net(torch.randn(4, 6), [0, 2, 3, 5])
rows, columns, depth = picked.shape
