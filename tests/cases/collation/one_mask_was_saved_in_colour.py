# /// case
# title = "One black-and-white mask was saved with three channels"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects each tensor to be equal size"
# rule = "mixed-image-channels"
# facts = ["mask", "5"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
outlines = (torch.rand(8, 1, 6, 6) > 0.5).float()
scans = [(torch.rand(3, 6, 6), outline.repeat(3 if i == 5 else 1, 1, 1)) for i, outline in enumerate(outlines)]
net = nn.Conv2d(3, 1, 1)

# %% train
for photo, mask in DataLoader(scans, batch_size=4):
    F.binary_cross_entropy_with_logits(net(photo), mask).backward()

# %% check
assert torch.equal(mask, outlines[4:])
