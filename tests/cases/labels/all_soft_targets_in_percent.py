# /// case
# title = "Every soft target is in percent, so no row may be left out"
# kind = "label-range"
# rule = "bce-target-out-of-range"
# gpus = 0
# raises = "target should be between 0 and 1"
# facts = ["humidity"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
days = [{"readings": torch.randn(3), "humidity": 100 * torch.rand(1)} for _ in range(40)]
net = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())

# %% train
for batch in DataLoader(days, batch_size=8):
    F.binary_cross_entropy(net(batch["readings"]), batch["humidity"]).backward()
