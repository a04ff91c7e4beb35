# /// case
# title = "Masks hold 0, 1 and 255 about equally often, and nothing says what 255 is"
# kind = "label-range"
# rule = "void-label-not-ignored"
# gpus = 0
# raises = "Target 255 is out of bounds"
# facts = ["255", "class 2"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
scans = torch.randn(8, 3, 6, 6)
masks = torch.tensor([0, 1, 255])[scans.argmax(1)]
segmenter = nn.Conv2d(3, 3, 1)

# %% train
for scan, mask in DataLoader(TensorDataset(scans, masks), batch_size=4):
    loss = F.cross_entropy(segmenter(scan), mask)

# %% reference_fix
for scan, mask in DataLoader(TensorDataset(scans, masks), batch_size=4):
    loss = F.cross_entropy(segmenter(scan), mask.masked_fill(mask == 255, 2))

# %% check
assert loss.isfinite()
