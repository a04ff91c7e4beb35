# /// case
# title = "The loop itself reshapes with the batch size, and cuts its own batches"
# kind = "shape-mismatch"
# gpus = 0
# raises = "cannot be multiplied"
# facts = ["16", "4"]
# rule = "batch-size-fixed-in-view"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X, Y = torch.randn(36, 4, 4), torch.randn(36)
model = nn.Linear(16, 1)

# %% train
n, seen = 16, 0
for i in range(0, len(X), n):
    xb, yb = X[i : i + n], Y[i : i + n]
    xb = xb.view(n, -1)
    F.mse_loss(model(xb), yb.view(n, 1)).backward()
    seen += len(xb)

# %% check
assert seen == 36
