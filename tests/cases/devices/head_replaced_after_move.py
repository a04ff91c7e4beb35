# /// case
# title = "A new head is put on a model that is already on the GPU"
# kind = "devices"
# rule = "module-left-on-cpu"
# gpus = 2
# raises = "module must have its parameters"
# cause = "The new layer was made on the CPU."
# facts = ["2.weight", "CPU"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda"
backbone = nn.Sequential(nn.Linear(4, 4), nn.Flatten(), nn.Linear(20, 9)).to(device)
inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))

# %% train
backbone[2] = nn.Linear(20, 2)
model = nn.DataParallel(backbone)
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
