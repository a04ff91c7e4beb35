# /// case
# title = "The loss outside the model indexes a tall similarity matrix, and the device is lost"
# kind = "gather"
# gpus = 2
# raises = "device-side assert"
# rule = "tall-similarity-matrix"
# facts = ["sim", "DataParallel"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Dual(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(5, 4), nn.Linear(5, 4)
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, query, document):
        scale = self.log_scale.exp()
        q = F.normalize(self.left(query))
        d = F.normalize(self.right(document))
        return scale * q @ d.T


dual = nn.DataParallel(Dual()).cuda()
pairs = [(torch.randn(6, 5), torch.randn(6, 5)) for _ in range(2)]

# %% train
for query, document in pairs:
    sim = dual(query.to("cuda"), document.to("cuda"))
    loss = F.cross_entropy(sim, torch.arange(len(sim), device="cuda"))
    loss.backward()
    print(loss.item())

# %% check
assert sim.shape == (6, 6) and dual.module.log_scale.grad is not None and dual.module.left.weight.grad.any()
