# /// case
# title = "A decoding loop stops when its own rows have ended"
# kind = "gather"
# gpus = 2
# raises = "invalid shape"
# rule = "padding-trimmed-in-forward"
# facts = ["tokens", "length"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Countdown(nn.Module):
    def forward(self, start):
        steps = []
        while (start > 0).any():
            steps.append(torch.where(start > 0, start, -1))
            start = start - 1
        tokens = torch.stack(steps, 1)
        return tokens


decoder = nn.DataParallel(Countdown())

# %% train
decoded = decoder(torch.tensor([4, 1, 2, 2]).cuda())

# %% check
assert decoded.tolist() == [[4, 3, 2, 1], [1, -1, -1, -1], [2, 1, -1, -1], [2, 1, -1, -1]]
