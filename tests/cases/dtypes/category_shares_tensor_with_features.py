# /// case
# title = "The first column of a float tensor is a category"
# kind = "dtype"
# gpus = 0
# raises = "indices"
# rule = "float-ids"
# facts = ["float32", "store"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)


class Sales(nn.Module):
    def __init__(self):
        super().__init__()
        self.store, self.head = nn.Embedding(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(torch.cat([self.store(x[:, 0]), x[:, 1:]], 1))


net = Sales()
rows = TensorDataset(torch.cat([(torch.arange(20) % 4)[:, None], torch.rand(20, 2)], 1), torch.arange(20) % 2)

# %% train
seen = 0
for x, y in DataLoader(rows, batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20 and net.head.weight.grad[:, 2:].abs().min() > 0
