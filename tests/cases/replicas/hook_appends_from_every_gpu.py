# /// case
# title = "A recorder object appends each replica's output"
# kind = "replicas"
# rule = "hook-keeps-one-replica"
# gpus = 3
# raises = "same device"
# cause = "The pieces are on three devices."
# facts = ["hook", "recorder.outputs"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).cuda()
parallel, photos = nn.DataParallel(backbone), torch.randn(14, 4)


class Recorder:
    def __init__(self):
        self.outputs = []

    def __call__(self, module, args, output):
        self.outputs.append(output.detach())

# %% train
recorder = Recorder()
handle = backbone[0].register_forward_hook(recorder)
for part in photos.split(9):
    parallel(part)
handle.remove()
bank = torch.cat(recorder.outputs)

# %% check
assert torch.allclose(bank, backbone[0](photos.cuda()), atol=1e-5)
