# /// case
# title = "One of the stored tensors has a single channel"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "mixed-image-channels"
# facts = ["11", "[1, 8, 8]"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
pets = [(torch.rand(1 if i == 11 else 3, 8, 8), i % 2) for i in range(20)]
net = nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())

# %% train
seen = 0
for x, y in DataLoader(pets, batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20
