# /// case
# title = "A helper method builds its mask on `self.device`"
# kind = "devices"
# rule = "tensor-pinned-to-one-gpu"
# gpus = 2
# raises = "same device"
# cause = "`self.device` was fixed in `__init__`."
# facts = ["self.device", "future"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


class Net(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device, self.query, self.out = device, nn.Linear(4, 4), nn.Linear(4, 2)

    def future(self, length):
        return torch.ones(length, length).triu(1).bool().to(self.device)

    def forward(self, x):
        scores = (self.query(x) @ x.mT).masked_fill(self.future(x.size(1)), -1e9)
        return self.out((scores.softmax(-1) @ x)[:, -1])


inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))
model = nn.DataParallel(Net(device).to(device))

# %% train
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
