# /// case
# title = "Images and masks are both uint8, and only the images are pixels"
# kind = "dtype"
# gpus = 0
# raises = "unsigned char"
# rule = "uint8-pixels"
# facts = ["uint8", "255"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
photos, masks = torch.randint(0, 256, (8, 3, 6, 6), dtype=torch.uint8), torch.randint(0, 3, (8, 6, 6), dtype=torch.uint8)
loader = DataLoader(TensorDataset(photos, masks), 4)
net, largest = nn.Conv2d(3, 3, 1), []
net.register_forward_hook(lambda _, given, __: largest.append(given[0].max()))

# %% train
for x, mask in loader:
    F.cross_entropy(net(x), mask.long()).backward()

# %% check
assert 0.9 < max(largest) <= 1 and mask.max() == 2
