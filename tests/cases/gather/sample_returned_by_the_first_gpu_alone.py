# /// case
# title = "Only the first GPU returns a sample to log"
# kind = "gather"
# gpus = 2
# raises = "same number of keys"
# cause = "A branch on the device decides whether the key sample is returned."
# facts = ["sample", "for itself"]
# fix = "Join it from the GPUs that have it"
# rule = "keys-differ-between-replicas"
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)


class Probe(nn.Linear):
    def forward(self, x):
        out = {"guess": super().forward(x)}
        if x.device.index == 0:
            out["sample"] = x[:1]
        return out


net = nn.DataParallel(Probe(4, 1).cuda())

# %% train
out = net(torch.randn(8, 4).cuda())

# %% reference_fix
class Probe(nn.Linear):
    def forward(self, x):
        out = {"guess": super().forward(x)}
        out["sample"] = x[:1]
        return out


net = nn.DataParallel(Probe(4, 1).cuda())
out = net(torch.randn(8, 4).cuda())

# %% check
assert out["guess"].shape == (8, 1) and "sample" in out
