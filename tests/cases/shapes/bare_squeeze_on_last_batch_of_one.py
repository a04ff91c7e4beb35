# /// case
# title = "squeeze() removes the batch dimension of a last batch of one"
# kind = "shape-mismatch"
# gpus = 0
# raises = "target size"
# facts = ["squeeze", "17"]
# rule = "column-against-flat"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(17, 3), torch.rand(17).round()), batch_size=8)
model, criterion = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), nn.BCELoss()

# %% train
seen = 0
for x, y in loader:
    criterion(model(x).squeeze(), y).backward()
    seen += len(y)

# %% check
assert seen == 17
