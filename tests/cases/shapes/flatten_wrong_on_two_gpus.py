# /// case
# title = "A model made in a function has the wrong width, under DataParallel"
# kind = "shape-mismatch"
# gpus = 2
# raises = "cannot be multiplied"
# facts = ["50", "72"]
# rule = "linear-after-flatten"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(8, 1, 8, 8), torch.randint(0, 2, (8,)))


def run():
    net = nn.DataParallel(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(50, 2))).cuda()
    opt = torch.optim.Adam(net.parameters())
    for x, y in DataLoader(data, batch_size=4):
        F.cross_entropy(net(x.cuda()), y.cuda()).backward()
        opt.step()
    return net

# %% train
net = run()

# %% check
assert net.module[2].weight.grad.shape == (2, 72)
