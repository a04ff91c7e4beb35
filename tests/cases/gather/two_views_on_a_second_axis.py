# /// case
# title = "Two views of each row are flattened, so the matrix is twice the rows each way"
# kind = "gather"
# gpus = 2
# raises = "has invalid shape"
# cause = "A batch sampler's batch of 7 splits 4 + 3, and agreement is 2 rows x 2 rows on each replica."
# facts = ["7", "agreement"]
# fix = "Stop returning the matrix"
# rule = "uneven-sampler-batch"
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class Twins(nn.Linear):
    def forward(self, pairs):
        views = super().forward(pairs.flatten(0, 1))
        agreement = views @ views.T
        return agreement.pow(2).mean(), agreement


net = nn.DataParallel(Twins(5, 3).cuda())
groups = [list(range(8)), list(range(8, 15))]
loader = DataLoader(TensorDataset(torch.randn(15, 2, 5)), batch_sampler=groups)

# %% train
for (pairs,) in loader:
    loss, agreement = net(pairs.cuda())
    loss.mean().backward()

# %% reference_fix
groups[-1].pop()
for (pairs,) in loader:
    loss, agreement = net(pairs.cuda())
    loss.mean().backward()

# %% check
assert net.module.weight.grad is not None and len(pairs) in (6, 7)
