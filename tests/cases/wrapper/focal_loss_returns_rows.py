# /// case
# title = "A focal loss module returns one value for each row, with no GPU"
# kind = "wrapper"
# rule = "loss-never-reduced"
# gpus = 0
# raises = "grad can be implicitly created"
# cause = "The module never averages."
# facts = ["reduction", "10"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Focal(nn.Module):
    def forward(self, logits, target):
        ce = F.cross_entropy(logits, target, reduction="none")
        return (1 - torch.exp(-ce)) ** 2 * ce


def step(net, objective, x, y):
    value = objective(net(x), y)
    value.backward()
    return value.item()

# %% train
first = step(nn.Linear(4, 3), Focal(), torch.randn(10, 4), torch.randint(0, 3, (10,)))

# %% check
assert 0 < first < 3
