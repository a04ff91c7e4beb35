# /// case
# title = "A function outside the class makes the mask on the CPU"
# kind = "devices"
# rule = "tensor-made-without-device"
# gpus = 2
# raises = "same device"
# cause = "The function is given only a length."
# facts = ["torch.ones", "band"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


def band(length):
    return torch.ones(length, length).tril()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 2)

    def forward(self, x):
        mixing = band(x.shape[1])
        return self.out((mixing @ x).mean(1))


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
