# /// case
# title = "A loss that is summed over rows is scaled and accumulated"
# kind = "wrapper"
# rule = "one-value-per-gpu"
# gpus = 2
# raises = "grad can be implicitly created"
# cause = "The replicas' sums have to be added."
# facts = ["nll", "sum"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(5, 3)

    def forward(self, x, y):
        return F.cross_entropy(self.out(x), y, reduction="sum")


tagger = nn.DataParallel(Tagger()).cuda()
opt, scaler = torch.optim.SGD(tagger.parameters(), lr=0.0), torch.amp.GradScaler(enabled=False)
xs, ys = torch.randn(16, 5), torch.randint(0, 3, (16,))

# %% train
total = 0.0
for x, y in zip(xs.split(8), ys.split(8)):
    nll = tagger(x + 0, y)
    scaler.scale(nll / 8).backward()
    scaler.step(opt)
    total += nll.item()

# %% check
assert abs(total - tagger.module(xs.cuda(), ys.cuda()).item()) < 1e-3
