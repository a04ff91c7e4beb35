# /// case
# title = "Edge tiles are smaller, and their masks with them"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "unequal-image-sizes"
# facts = ["tile", "9"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
sizes = [(6, 8) if i in (9, 10) else (8, 8) for i in range(12)]
tiles = [{"tile": torch.rand(3, *size), "mask": torch.randint(0, 2, size) * 2} for size in sizes]
net = nn.Conv2d(3, 3, 1)

# %% train
classes, seen = set(), 0
for batch in DataLoader(tiles, 4):
    F.cross_entropy(net(batch["tile"]), batch["mask"]).backward()
    classes |= set(batch["mask"].unique().tolist())
    seen += len(batch["mask"])

# %% check
assert classes == {0, 2} and seen == 12
