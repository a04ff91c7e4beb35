# /// case
# title = "Nine rows make three pieces for four GPUs, and two calls pass keywords"
# kind = "scatter"
# gpus = 4
# raises = "missing 1 required"
# rule = "replica-without-rows"
# facts = ["9", "pooled"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Encoder(nn.Module):
    def forward(self, x, mask=None, *, pooled=False, scale=1):
        return scale * (x.mean(1) if pooled else x)


def embed(net, rows):
    return net(rows, scale=2)


encoder, rows = nn.DataParallel(Encoder()), torch.randn(9, 2, 3).cuda()

# %% train
means = encoder(rows, pooled=True)
doubled = embed(encoder, rows)

# %% check
assert torch.allclose(means, rows.mean(1)) and torch.equal(doubled, 2 * rows)
