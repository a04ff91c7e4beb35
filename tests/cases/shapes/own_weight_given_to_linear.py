# /// case
# title = "A cosine head's own weight has another width than the features that `F.linear` is given"
# kind = "shape"
# rule = "shape-mismatch"
# gpus = 0
# advice_only = true
# raises = "shapes cannot be multiplied"
# facts = ["dimension 1 of `features` is 12", "dimension 1 of `centres` is 16"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

rows, classes = torch.randn(6, 12), torch.arange(6) % 3
centres = nn.Parameter(torch.randn(3, 16))

# %% train
features = F.normalize(rows)
F.cross_entropy(F.linear(features, centres), classes).backward()
