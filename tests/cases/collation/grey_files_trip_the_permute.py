# /// case
# title = "Two grey files fail in the dataset, before any batch is made"
# kind = "ragged-batch"
# gpus = 0
# raises = "permute"
# rule = "mixed-image-channels"
# facts = ["7", "13", "RGB"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np
from PIL import Image

for i in range(20):
    Image.new("L" if i in (7, 13) else "RGB", (8, 8), "white").save(f"{i}.png")


class Album(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, i):
        pixels = torch.from_numpy(np.array(Image.open(f"{i}.png"))) / 255
        return pixels.permute(2, 0, 1), i % 2


net = nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())

# %% train
seen = 0
for x, y in DataLoader(Album(), batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20
