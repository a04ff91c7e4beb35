# /// case
# title = "A Sequential built in the failing cell has the wrong width after Flatten"
# kind = "shape-mismatch"
# gpus = 1
# raises = "cannot be multiplied"
# facts = ["64", "56"]
# rule = "linear-after-flatten"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
waves, kinds = torch.randn(20, 2, 16), torch.randint(0, 2, (20,))

# %% train
model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 2)).cuda()
opt = torch.optim.Adam(model.parameters())
for rows in torch.arange(20).split(10):
    F.cross_entropy(model(waves[rows].cuda()), kinds[rows].cuda()).backward()
    opt.step()

# %% check
assert model[4].in_features == 56 and model[4].weight in opt.state
