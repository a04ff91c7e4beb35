# /// case
# title = "A tall matrix and a garbled string are in the output, and the failing line reads neither"
# kind = "unrelated"
# gpus = 2
# raises = "ValueError"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Both(nn.Module):
    def forward(self, x):
        return {"similarity": x @ x.T, "name": "both", "norm": x.norm(dim=1)}


net = nn.DataParallel(Both())

# %% train
out = net(torch.randn(4, 3))
if out["norm"].min() < 100:
    raise ValueError("the sample size is too small")
