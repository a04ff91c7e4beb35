# /// case
# title = "An edge list that every row shares is split into its sources and its targets"
# kind = "scatter"
# gpus = 2
# raises = "unpack"
# rule = "shared-argument-is-split"
# facts = ["bones", "edges"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Limbs(nn.Module):
    def forward(self, joints, edges):
        start, end = edges
        return (joints[:, start] - joints[:, end]).norm(dim=-1)


class Experiment:
    def __init__(self):
        self.net, self.bones = nn.DataParallel(Limbs()), torch.tensor([[0, 1, 2], [1, 2, 3]])

    def measure(self, poses):
        return [self.net(batch, self.bones) for batch in poses.split(4)]


experiment = Experiment()

# %% train
lengths = torch.cat(experiment.measure(torch.randn(7, 4, 3)))

# %% check
assert lengths.shape == (7, 3)
