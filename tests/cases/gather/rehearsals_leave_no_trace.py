# /// case
# title = "Counters, hooks, statistics and random numbers do not notice the diagnosis"
# kind = "gather"
# gpus = 2
# raises = "size"
# rule = "time-first-output"
# facts = ["trace"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Nosy(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.seen = nn.BatchNorm1d(2), []

    def forward(self, x):
        self.seen.append(len(x))
        x += 1
        trace = (self.norm(x) + torch.rand(()).item()).expand(3, -1, -1)
        return trace


def fingerprint():
    counted = nosy.module.norm.num_batches_tracked.item()
    return len(nosy.module.seen), len(hooked), counted, x.sum().item(), torch.get_rng_state().tolist()


nosy, x, hooked, before, after = nn.DataParallel(Nosy().cuda()), torch.zeros(4, 2), [], [], []
nosy.module.norm.register_forward_hook(lambda *_: hooked.append(1))

# %% train
before.append(fingerprint())
trace = nosy(x)
after.append(fingerprint())
total = trace + torch.ones(3, 4, 2).cuda()

# %% check
assert before[1:] == after[:-1] and total.shape == (3, 4, 2)
