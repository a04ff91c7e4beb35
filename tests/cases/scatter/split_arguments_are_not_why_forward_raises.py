# /// case
# title = "A list, a table and a keyword are passed, and forward fails for its own reason"
# kind = "unrelated"
# gpus = 4
# raises = "AssertionError"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Picky(nn.Module):
    calls = 0

    def forward(self, x, names, table, mode="a"):
        assert mode in ("a", "b"), "unknown mode for this shape"
        return x


net = nn.DataParallel(Picky())

# %% train
net(torch.randn(3, 2), ["x", "y", "z"], torch.randn(7, 2), mode="c")
