# /// case
# title = "A bonus added after the sigmoid lifts one row above 1"
# kind = "label-range"
# rule = "bce-input-out-of-range"
# gpus = 0
# raises = "input should be between 0 and 1"
# facts = ["41"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
traits, bonus = torch.randn(64, 3), torch.zeros(64, 1)
bonus[41] = 1.5
clicks = TensorDataset(traits, bonus, (traits[:, :1] > 0).float())
net = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())

# %% train
for x, extra, y in DataLoader(clicks, batch_size=16, shuffle=True, num_workers=1):
    F.binary_cross_entropy(net(x) + extra, y).backward()
