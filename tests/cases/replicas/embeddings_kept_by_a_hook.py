# /// case
# title = "A hook in the failed cell keeps the penultimate features"
# kind = "replicas"
# rule = "hook-keeps-one-replica"
# gpus = 2
# raises = "RuntimeError"
# cause = "The second replica's call overwrites the first's."
# facts = ["hook", "taps"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).cuda()
parallel, photos = nn.DataParallel(backbone), torch.randn(14, 4)

# %% train
taps = {}


def tap(name):
    def keep(module, args, output):
        taps[name] = output.detach().cpu()

    return keep


backbone[1].register_forward_hook(tap("hidden"))
bank = torch.zeros(14, 6)
for start in range(0, 14, 8):
    parallel(photos[start : start + 8])
    bank[start : start + 8] = taps["hidden"]

# %% check
assert torch.allclose(bank, backbone[:2](photos.cuda()).cpu(), atol=1e-5)
