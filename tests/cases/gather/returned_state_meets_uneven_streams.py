# /// case
# title = "A state that starts as None is returned layers-first, and seven streams split unevenly"
# kind = "gather"
# gpus = 2
# raises = "invalid shape"
# rule = "time-first-output"
# facts = ["memory", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 5, num_layers=3, batch_first=True)

    def forward(self, window, state=None):
        y, state = self.lstm(window, state)
        return y, state


forecaster, series = nn.DataParallel(Forecaster().cuda()), torch.randn(7, 12, 1).cuda()

# %% train
memory, ys = None, []
for window in series.split(4, 1):
    y, memory = forecaster(window, memory)
    ys.append(y)

# %% check
assert torch.allclose(torch.cat(ys, 1), forecaster.module(series)[0], atol=1e-5)
