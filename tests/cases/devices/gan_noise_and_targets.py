# /// case
# title = "Noise and targets are made in the loop with no device"
# kind = "devices"
# rule = "tensor-made-without-device"
# gpus = 1
# raises = "same device"
# cause = "`randn`, `ones` and `zeros` all make CPU tensors."
# facts = ["noise", "randn"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
device = "cuda:0"
G, D = nn.Linear(3, 6).to(device), nn.Linear(6, 1).to(device)
bce, opt = nn.BCEWithLogitsLoss(), torch.optim.Adam(D.parameters())

# %% train
steps = 0
for real in torch.randn(16, 6).to(device).split(4):
    noise = torch.randn(len(real), 3)
    fake = G(noise).detach()
    valid = torch.ones(len(real), 1)
    loss = bce(D(real), valid) + bce(D(fake), torch.zeros(len(real), 1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    steps += 1

# %% check
assert steps == 4
