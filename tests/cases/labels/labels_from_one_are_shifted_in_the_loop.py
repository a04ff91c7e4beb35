# /// case
# title = "The labels count from 1 but the loop corrects that; an unrelated gather asserts"
# kind = "unrelated"
# gpus = 1
# raises = "device-side assert triggered"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
rows = TensorDataset(torch.randn(24, 3), 1 + torch.arange(24) % 4)
net = nn.Linear(3, 4).cuda()
prices = torch.rand(2).cuda()

# %% train
for x, y in DataLoader(rows, batch_size=8):
    y = y.cuda() - 1
    loss = F.cross_entropy(net(x.cuda()), y)
    print(loss.item(), prices[y].sum().item())
