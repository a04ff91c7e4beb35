# /// case
# title = "A copied network ends in ten outputs, and its optimizer is from an earlier cell"
# kind = "label-range"
# rule = "too-few-classes"
# gpus = 0
# raises = "is out of bounds"
# facts = ["10", "12"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
gesture = torch.arange(12).repeat_interleave(4)
readings = torch.eye(12)[gesture]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(12, 16), nn.Linear(16, 10)

    def forward(self, x):
        return F.log_softmax(self.out(self.body(x).relu()), dim=1)


net = Net()
optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
loader = DataLoader(TensorDataset(readings, gesture), batch_size=16)

# %% train
for epoch in range(15):
    for data, target in loader:
        optimizer.zero_grad()
        loss = F.nll_loss(net(data), target)
        loss.backward()
        optimizer.step()

# %% check
assert (net(readings).argmax(1) == gesture).all()
