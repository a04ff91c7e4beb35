# /// case
# title = "One input made by the user's function in the call, and the assert is reported by a later line"
# kind = "gather"
# gpus = 4
# raises = "device-side assert"
# rule = "tall-similarity-matrix"
# facts = ["logits", "8"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class SimClr(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))

    def forward(self, one, other):
        a, b = self.body(one), self.body(other)
        logits = torch.matmul(a, b.t())
        logits = logits / 0.1
        return logits, logits.t()


def jitter(x):
    return x + 0.1 * torch.randn_like(x)


def train(net, batches):
    for x in batches:
        by_row, by_column = net(jitter(x), jitter(x))
        target = torch.arange(len(x)).cuda()
        loss = nn.CrossEntropyLoss()(by_row, target) + nn.CrossEntropyLoss()(by_column, target)
        loss.backward()
    return by_row.shape, loss.item()


net = SimClr().cuda()

# %% train
shape, last = train(nn.DataParallel(net), torch.randn(16, 8).split(8))

# %% check
assert shape == (8, 8) and net.body[0].weight.grad.any()
