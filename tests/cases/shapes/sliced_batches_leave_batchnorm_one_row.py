# /// case
# title = "A loop that slices its own batches leaves one row"
# kind = "shape-mismatch"
# gpus = 0
# raises = "more than 1 value"
# facts = ["33", "8"]
# rule = "batchnorm-batch-of-one"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X, Y = torch.randn(33, 4), torch.randn(33, 1)
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

# %% train
seen = 0
for i in range(0, len(X), 8):
    xb, yb = X[i : i + 8], Y[i : i + 8]
    F.mse_loss(model(xb), yb).backward()
    seen += len(xb)

# %% check
assert seen == 32 and model.training
