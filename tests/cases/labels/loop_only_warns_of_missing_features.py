# /// case
# title = "The loop tests its features for NaN, but only prints a warning"
# kind = "label-range"
# rule = "bce-on-nan"
# gpus = 1
# raises = "device-side assert triggered"
# facts = ["NaN", "13"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
readings = torch.randn(24, 3)
readings[13, 1] = float("nan")
plant = TensorDataset(readings, (readings[:, :1] > 0).float())
alarm = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()).cuda()

# %% train
losses = []
for x, y in DataLoader(plant, batch_size=8):
    if x.isnan().any():
        print("a reading is missing at", torch.where(x.isnan()))
    losses.append(F.binary_cross_entropy(alarm(x.cuda()), y.cuda()).item())

# %% reference_fix
readings.nan_to_num_()

losses = []
for x, y in DataLoader(plant, batch_size=8):
    if x.isnan().any():
        print("a reading is missing at", torch.where(x.isnan()))
    losses.append(F.binary_cross_entropy(alarm(x.cuda()), y.cuda()).item())

# %% check
assert len(losses) == 3 and all(loss > 0 for loss in losses)
