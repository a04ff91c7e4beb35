# /// case
# title = "The wrong width happens to divide the batch, so the loss fails instead"
# kind = "shape-mismatch"
# gpus = 0
# raises = "Expected input batch_size (25)"
# facts = ["196", "100"]
# rule = "linear-after-flatten"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
digits = DataLoader(TensorDataset(torch.randn(49, 1, 12, 12), torch.randint(0, 3, (49,))), batch_size=49)


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.fc1 = nn.Linear(4 * 7 * 7, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x)), 2)
        x = x.view(-1, 4 * 7 * 7)
        return self.fc1(x)


net = LeNet()
optimizer = torch.optim.Adam(net.parameters())

# %% train
for images, labels in digits:
    optimizer.zero_grad()
    outputs = net(images)
    loss = F.cross_entropy(outputs, labels)
    loss.backward()
    optimizer.step()

# %% check
assert net.fc1.in_features == 100 and net.fc1.weight in optimizer.state and len(outputs) == len(labels)
