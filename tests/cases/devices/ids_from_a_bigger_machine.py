# /// case
# title = "The device and `device_ids` come from a machine with more GPUs"
# kind = "devices"
# rule = "no-such-gpu"
# gpus = 2
# raises = "invalid device ordinal"
# cause = "There are only cuda:0 and cuda:1."
# facts = ["cuda:2", "2"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:2" if torch.cuda.is_available() else "cpu")
inputs, targets = torch.randn(12, 4), torch.randint(0, 2, (12,))

# %% train
model = nn.Linear(4, 2).to(device)
model = nn.DataParallel(model, device_ids=[2, 3])
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
