# /// case
# title = "Batches of two rows on two GPUs look like one loss for each GPU"
# kind = "wrapper"
# rule = "loss-never-reduced"
# gpus = 2
# raises = "grad can be implicitly created"
# cause = "The squared errors are never averaged."
# facts = ["reduction", "error"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
net = nn.DataParallel(nn.Sequential(nn.Linear(3, 1), nn.Flatten(0)).cuda())
opt = torch.optim.SGD(net.parameters(), lr=0.01)

# %% train
history = []
for row in torch.randn(6, 4).cuda().split(2):
    error = (net(row[:, :3]) - row[:, 3]) ** 2
    error.backward()
    opt.step()
    opt.zero_grad()
    history.append(error.item())

# %% check
assert len(history) == 3
