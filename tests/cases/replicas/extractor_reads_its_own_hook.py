# /// case
# title = "A model reads, in `forward`, what its own hook stored"
# kind = "replicas"
# rule = "hook-keeps-one-replica"
# gpus = 2
# raises = "NoneType"
# cause = "The hook stores on the original."
# facts = ["hook", "self.middle"]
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
        self.body, self.side, self.middle = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2)), nn.Linear(3, 2), None
        self.body[0].register_forward_hook(self.remember)

    def remember(self, module, args, output):
        self.middle = output

    def forward(self, x):
        return self.body(x) + self.side(self.middle)


inputs, targets = torch.randn(12, 4), torch.randint(0, 2, (12,))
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
