# /// case
# title = "A layer that holds a lambda normalises with a global on the CPU"
# kind = "devices"
# gpus = 2
# raises = "same device"
# cause = "MEAN is on the CPU, and the lambda runs on each GPU."
# facts = ["MEAN"]
# fix = "Move it to the input's device"
# rule = "tensor-left-on-cpu"
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
MEAN = torch.tensor([0.4, 0.5, 0.6])


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


net = nn.DataParallel(nn.Sequential(Apply(lambda x: x - MEAN), nn.Linear(3, 2)).cuda())

# %% train
logits = net(torch.rand(6, 3).cuda())

# %% reference_fix
net.module[0].function = lambda x: x - MEAN.to(x.device)
logits = net(torch.rand(6, 3).cuda())

# %% check
assert logits.shape == (6, 2)
