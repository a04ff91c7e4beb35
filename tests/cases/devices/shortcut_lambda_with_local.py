# /// case
# title = "A lambda closes over `self` and over an argument of `__init__`"
# kind = "devices"
# rule = "function-bound-to-original"
# gpus = 3
# raises = "same device"
# cause = "The lambda's `self` is the original."
# facts = ["shortcut", "lambda"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


class Net(nn.Module):
    def __init__(self, scale=0.5):
        super().__init__()
        self.project, self.out = nn.Linear(4, 4), nn.Linear(4, 2)
        self.shortcut = lambda x: scale * self.project(x)

    def forward(self, x):
        return self.out((x + self.shortcut(x)).mean(1))


inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))
model = nn.DataParallel(Net().to(device))

# %% train
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
