# /// case
# title = "A parameter is moved after it is made, and so is none"
# kind = "devices"
# rule = "attribute-is-no-buffer"
# gpus = 2
# raises = "same device"
# cause = "`nn.Parameter(\u2026).to(device)` is a plain tensor."
# facts = ["gate", "Parameter"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.ones(4)).to(device)
        self.out = nn.Linear(4, 2)

    def forward(self, x):
        return self.out((x * self.gate).mean(1))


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
assert seen == 12 and not torch.equal(model.module.gate.cpu(), torch.ones(4))
