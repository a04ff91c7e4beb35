# /// case
# title = "A learned scalar is passed in, so a Python number would cut its gradient"
# kind = "scatter"
# gpus = 2
# raises = "at least a 1-dimensional"
# rule = "zero-dim-argument"
# facts = ["log_t", "temperature"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Scaled(nn.Module):
    def forward(self, logits, temperature):
        return logits / temperature.exp()


scaled, log_t = nn.DataParallel(Scaled()), torch.zeros((), device="cuda", requires_grad=True)
logits = torch.randn(6, 3).cuda()

# %% train
scaled(logits, temperature=log_t).square().sum().backward()

# %% check
assert torch.allclose(log_t.grad, -2 * logits.square().sum())
