# /// case
# title = "The rows are the nodes of one graph"
# kind = "scatter"
# gpus = 2
# raises = "cannot be multiplied"
# rule = "shared-argument-is-split"
# facts = ["adjacency"]
# one_gpu_ok = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Gcn(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 2)

    def forward(self, nodes, adjacency):
        return adjacency @ self.second((adjacency @ self.first(nodes)).relu())


gcn, nodes, adjacency = nn.DataParallel(Gcn().cuda()), torch.randn(10, 3), torch.rand(10, 10)

# %% train
for epoch in range(2):
    classes = gcn(nodes, adjacency)

# %% check
assert classes.shape == (10, 2)
