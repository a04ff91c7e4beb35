# /// case
# title = "Counts of up to six are stored as bytes"
# kind = "dtype"
# gpus = 0
# rule = "uint8-pixels"
# raises = "must have the same dtype"
# facts = ["throws", "uint8"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
throws, y = torch.randint(1, 7, (16, 5), dtype=torch.uint8), torch.randint(2, (16,))
net = nn.Sequential(nn.Linear(5, 2))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
peaks = []
net[0].register_forward_hook(lambda layer, inputs, output: peaks.append(inputs[0].max().item()))

# %% train
for epoch in range(2):
    loss = F.cross_entropy(net(throws), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% reference_fix
for epoch in range(2):
    loss = F.cross_entropy(net(throws.float()), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% check
assert peaks[-2:] == [6, 6]
