# /// case
# title = "Channels-last images reach a Sequential in two functions"
# kind = "shape-mismatch"
# gpus = 0
# raises = "channels instead"
# facts = ["channel", "3"]
# rule = "channels-last"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
photos = DataLoader(TensorDataset(torch.rand(12, 8, 8, 3), torch.randint(0, 2, (12,))), batch_size=6)
cnn = nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())


def fit(model):
    for x, y in photos:
        F.cross_entropy(model(x.float()), y).backward()


def test(net):
    return sum(len(net(x)) for x, _ in photos)

# %% train
fit(cnn)
tested = test(cnn)

# %% check
assert tested == 12 and cnn[0].weight.grad is not None
