# /// case
# title = "The pooling method is chosen once and kept on `self`"
# kind = "devices"
# rule = "function-bound-to-original"
# gpus = 2
# raises = "same device"
# cause = "`self.pool` is bound to the original."
# facts = ["pool", "bound"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


class Net(nn.Module):
    def __init__(self, how="attention"):
        super().__init__()
        self.score, self.out = nn.Linear(4, 1), nn.Linear(4, 2)
        self.pool = self.attend if how == "attention" else self.average

    def attend(self, x):
        return (self.score(x).softmax(1) * x).sum(1)

    def average(self, x):
        return x.mean(1)

    def forward(self, x):
        return self.out(self.pool(x))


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
