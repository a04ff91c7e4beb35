# /// case
# title = "The labels are names"
# kind = "ragged-batch"
# gpus = 0
# raises = "must be Tensor, not tuple"
# rule = "text-labels"
# facts = ["setosa"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
flowers = [(torch.rand(4), ["setosa", "virginica"][i % 2]) for i in range(20)]
net = nn.Linear(4, 2)

# %% train
seen = 0
for x, y in DataLoader(flowers, batch_size=5, shuffle=True):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20
