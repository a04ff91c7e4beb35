# /// case
# title = "Of two bare squeezes, only the second sees the batch"
# kind = "gather"
# gpus = 4
# raises = "have the same number of dimensions"
# cause = "10 rows split 3 + 3 + 3 + 1, and the squeeze of the head's output removes the lone row's dimension."
# facts = ["self.head(scaled[..., None]).squeeze()"]
# fix = "Name the dimension"
# rule = "squeeze-on-one-row"
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.head = nn.Parameter(torch.ones(1, 6, 1)), nn.Conv1d(6, 3, 1)

    def forward(self, x):
        scaled = x * self.gain.squeeze()
        return self.head(scaled[..., None]).squeeze()


net = nn.DataParallel(Gate().cuda())

# %% train
scores = net(torch.randn(10, 6).cuda())

# %% reference_fix
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.head = nn.Parameter(torch.ones(1, 6, 1)), nn.Conv1d(6, 3, 1)

    def forward(self, x):
        scaled = x * self.gain.squeeze()
        return self.head(scaled[..., None]).squeeze(-1)


net = nn.DataParallel(Gate().cuda())
scores = net(torch.randn(10, 6).cuda())

# %% check
assert scores.shape == (10, 3)
