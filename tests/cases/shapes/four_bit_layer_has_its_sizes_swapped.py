# /// case
# title = "A 4-bit layer is built with its two sizes the wrong way round"
# kind = "shape"
# rule = "layer-size-differs"
# gpus = 1
# needs = ["bitsandbytes"]
# advice_only = true
# raises = "size"
# facts = ["takes 128 features", "64"]
# ///

# %% setup
import bitsandbytes as bnb
import torch
from torch import nn

rows, classes = torch.randn(16, 64).cuda(), (torch.arange(16) % 3).cuda()
model = nn.Sequential(bnb.nn.Linear4bit(128, 64), nn.Linear(128, 3)).cuda()

# %% train
nn.functional.cross_entropy(model(rows), classes).backward()
