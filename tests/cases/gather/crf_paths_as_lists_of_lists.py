# /// case
# title = "A decoder returns a list of tags for each row"
# kind = "gather"
# gpus = 2
# raises = "'int' object is not iterable"
# rule = "output-is-not-a-tensor"
# facts = ["paths", "list"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Decode(nn.Module):
    def forward(self, emissions, lengths):
        paths = [row[:n].argmax(-1).tolist() for row, n in zip(emissions, lengths)]
        return paths


decode, lengths = nn.DataParallel(Decode()), torch.tensor([3, 1, 2, 4, 2])

# %% train
tags = decode(torch.randn(5, 4, 3), lengths)

# %% check
assert list(map(len, tags)) == lengths.tolist()
