# /// case
# title = "An adjacency matrix of shape [1, n, n] makes one piece, so only the first GPU's rows come back"
# kind = "scatter"
# gpus = 4
# raises = "size"
# rule = "shared-argument-is-split"
# facts = ["roads"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Traffic(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(2, 1)

    def forward(self, graph, speeds):
        return self.mix(graph @ speeds)


traffic, roads = nn.DataParallel(Traffic().cuda()), torch.rand(1, 5, 5).cuda()

# %% train
for speeds in torch.randn(16, 5, 2).cuda().split(8):
    forecast = traffic(roads, speeds)
    error = (forecast - speeds[..., :1]).abs().mean()
    error.backward()

# %% check
assert torch.allclose(forecast, traffic.module(roads, speeds), atol=1e-5)
