# /// case
# title = "Validation calls eval() but not no_grad"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["no_grad", "total"]
# rule = "evaluation-keeps-graph"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(2048, 8), torch.randint(0, 3, (2048,))
model = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)).cuda()


def validate(net, loader):
    net.eval()
    total = 0
    for a, b in loader:
        total += F.cross_entropy(net(a.cuda()), b.cuda())
    return total / len(loader)

# %% train
for epoch in range(2):
    model.train()
    F.cross_entropy(model(x[:64].cuda()), y[:64].cuda()).backward()
    score = validate(model, DataLoader(TensorDataset(x, y), batch_size=256))

# %% check
assert epoch == 1 and 1 < score < 1.3
