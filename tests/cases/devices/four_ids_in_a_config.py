# /// case
# title = "A config object lists four GPUs"
# kind = "devices"
# rule = "no-such-gpu"
# gpus = 2
# raises = "Invalid device id"
# cause = "The machine has two."
# facts = ["device_ids", "cuda:3"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
class CFG:
    gpus = [0, 1, 2, 3]


def parallel(net):
    return nn.DataParallel(net, device_ids=CFG.gpus).to(device)


device = "cuda"
inputs, targets = torch.randn(12, 4), torch.randint(0, 2, (12,))

# %% train
model = parallel(nn.Linear(4, 2))
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
