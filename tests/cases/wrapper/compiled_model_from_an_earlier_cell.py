# /// case
# title = "DataParallel breaks a compiled model that the cell does not make again"
# kind = "wrapper"
# rule = "compiled-under-data-parallel"
# raises = "has no attribute"
# facts = ["torch.compile", "Classifier", "DataParallel"]
# advice_only = true
# gpus = 2
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
classes = (torch.arange(8) % 2).cuda()
rows = torch.randn(8, 4).cuda() + classes[:, None]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(4, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.hidden(x).relu())


net = Classifier().cuda()

# %% train
model = nn.DataParallel(torch.compile(net))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
losses = []
for step in range(3):
    loss = F.cross_entropy(model(rows), classes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

