# /// case
# title = "Three planes of noughts and crosses are stored as bytes"
# kind = "dtype"
# gpus = 0
# rule = "uint8-pixels"
# facts = ["planes", "uint8"]
# raises = ["Input type (unsigned char)", "Input type (torch.cuda.ByteTensor)", "expected scalar type Byte"]
# cause = "The bytes are one-hot planes of 0 and 1 and no pixels, so they need a cast alone; dividing by 255 would all but erase them."
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

torch.manual_seed(0)
boards = F.one_hot(torch.randint(3, (12, 9, 9))).permute(0, 3, 1, 2).to(torch.uint8)
games = TensorDataset(boards, torch.randint(2, (12,)))
net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(196, 2))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
peaks = []
net[0].register_forward_hook(lambda layer, inputs, output: peaks.append(inputs[0].max().item()))

# %% train
for planes, winner in DataLoader(games, batch_size=4):
    loss = F.cross_entropy(net(planes), winner)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% reference_fix
for planes, winner in DataLoader(games, batch_size=4):
    loss = F.cross_entropy(net(planes.float()), winner)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% check
assert peaks[-3:] == [1, 1, 1]
