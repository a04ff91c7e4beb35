# /// case
# title = "Masks of 0 and 255 as the targets of BCELoss"
# kind = "label-range"
# rule = "foreground-stored-as-255"
# gpus = 0
# raises = "target should be between 0 and 1"
# facts = ["255", "masks"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
masks = (torch.rand(24, 1, 4, 4) > 0.6).float() * 255
photos = masks / 255 + 0.05 * torch.randn(24, 1, 4, 4)
roads = TensorDataset(photos, masks)
loader = DataLoader(roads, batch_size=8, shuffle=True)
finder = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Sigmoid())
bce = nn.BCELoss()

# %% train
adam = torch.optim.Adam(finder.parameters(), lr=0.3)
for _ in range(10):
    for photo, mask in loader:
        adam.zero_grad()
        bce(finder(photo), mask).backward()
        adam.step()

# %% check
assert ((finder(photos) > 0.5) == (masks > 0)).all()
