# /// case
# title = "BCELoss asserts on one weather record"
# kind = "device-assert"
# rule = "bce-target-out-of-range"
# guard = true
# gpus = 2
# raises = "device-side assert triggered"
# cause = "Record 501 gives cloud cover as 65 instead of 0.65. BCELoss needs targets from 0 to 1."
# facts = ["65", "501"]
# fix = "Rescale, clamp or drop the record."
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(109)
weather = torch.randn(630, 4)
cover = torch.sigmoid(weather @ torch.tensor([[1.5], [-1.0], [0.3], [0.8]]))
cover[501] = 65.0
sky = nn.DataParallel(nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())).cuda()


def calibrate(net, x, y, passes=5):
    bce, opt = nn.BCELoss(), torch.optim.Adam(net.parameters(), 0.05)
    for done in range(1, passes + 1):
        for readings, observed in DataLoader(TensorDataset(x, y), batch_size=38):
            opt.zero_grad()
            bce(net(readings.cuda()), observed.cuda()).backward()
            opt.step()
    return done

# %% train
passes_done = calibrate(sky, weather[:570], cover[:570])

# %% reference_fix
cover = torch.where(cover > 1, cover / 100, cover)

passes_done = calibrate(sky, weather[:570], cover[:570])

# %% check
assert passes_done == 5 and (sky(weather[570:].cuda()).cpu() - cover[570:]).abs().mean() < 0.07
