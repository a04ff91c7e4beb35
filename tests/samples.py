"""Cells that several test files share."""

CONTRASTIVE = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 4), nn.Linear(3, 4)

    def forward(self, a, b):
        scores = self.left(a) @ self.right(b).T
        loss = nn.functional.cross_entropy(scores, torch.arange(len(a), device=a.device))
        return {"loss": loss, "scores": scores}


net = nn.DataParallel(Towers().cuda())
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
pairs = TensorDataset(torch.randn(41, 3), torch.randn(41, 3))
"""

LOOP = """steps = 0
for a, b in DataLoader(pairs, batch_size=16):
    optimizer.zero_grad()
    net(a.cuda(), b.cuda())["loss"].mean().backward()
    optimizer.step()
    steps += 1
"""

CLASSIFIER = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
ids, labels = torch.randint(0, 20, (64, 5)), torch.randint(0, 3, (64,))
model = nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), nn.Linear(20, 3)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""

CLASSIFIER_LOOP = """steps = 0
for x, y in DataLoader(TensorDataset(ids, labels), batch_size=8):
    loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    steps += 1
"""
