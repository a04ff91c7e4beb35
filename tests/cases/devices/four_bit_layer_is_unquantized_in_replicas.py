# /// case
# title = "A 4-bit layer is made on the GPU, and called through DataParallel"
# gpus = 2
# facts = ["model.module[0]", "never moved"]
# kind = "device-mismatch"
# rule = "layer-never-quantized"
# raises = "AssertionError"
# needs = ["bitsandbytes"]
# advice_only = true
# ///

# %% setup
import torch
from bitsandbytes.nn import Linear4bit
from torch import nn

model = nn.DataParallel(nn.Sequential(Linear4bit(64, 64, device="cuda")))

# %% train
output = model(torch.randn(4, 64, device="cuda"))

# %% check
assert output.shape == (4, 64)
