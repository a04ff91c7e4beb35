# /// case
# title = "`forward` is replaced on the instance"
# kind = "devices"
# rule = "function-bound-to-original"
# gpus = 2
# raises = "same device"
# cause = "The new `forward` is bound to the original."
# facts = ["forward", "bound"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


def pooled_forward(self, x):
    return self[1](self[0](x).mean(1))


body = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
body.forward = pooled_forward.__get__(body)


inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))
model = nn.DataParallel(body.to(device))

# %% train
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
