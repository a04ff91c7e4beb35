# /// case
# title = "The cell that wraps the model was run twice"
# kind = "wrapper"
# rule = "wrapped-twice"
# gpus = 2
# raises = "same device"
# cause = "A wrapper holds a wrapper."
# facts = ["twice", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda"
model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
inputs, targets = torch.randn(12, 4), torch.randint(0, 2, (12,))

# %% setup
model = nn.DataParallel(model).to(device)

# %% train
model = nn.DataParallel(model).to(device)
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
assert not isinstance(model.module, nn.DataParallel)
