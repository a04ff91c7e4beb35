# /// case
# title = "Two plain tensors in a submodule of a model that the cell builds"
# kind = "devices"
# rule = "attribute-is-no-buffer"
# gpus = 1
# raises = "same device"
# cause = "Neither tensor is a buffer."
# facts = ["pe", "register_buffer"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda"


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.pe = torch.arange(40.0).view(10, 4).sin()
        self.gain = torch.full((4,), 2.0)

    def forward(self, x):
        x = x + self.pe[: x.size(1)]
        return x * self.gain


inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))

# %% train
model = nn.Sequential(Positions(), nn.Flatten(), nn.Linear(20, 2)).to(device)
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
