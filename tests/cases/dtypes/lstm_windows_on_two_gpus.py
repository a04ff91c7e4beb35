# /// case
# title = "Windows of a NumPy series reach an LSTM in replicas, and a second loader waits"
# kind = "dtype"
# gpus = 2
# raises = "float64"
# rule = "float64-data"
# facts = ["float64", "float32"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np

series = np.sin(np.arange(40) / 3)
windows = [(series[i : i + 4, None], float(series[i + 4])) for i in range(32)]
train_dl, valid_dl = DataLoader(windows[:24], 8), DataLoader(windows[24:], 8)


class Forecast(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.LSTM(1, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1]).squeeze(1)


def validate(model):
    return sum(F.l1_loss(model(a.cuda()), b.cuda()).item() for a, b in valid_dl)


net = nn.DataParallel(Forecast().cuda())

# %% train
for past, future in train_dl:
    F.smooth_l1_loss(net(past.cuda()), future.cuda()).backward()
error = validate(net)

# %% check
assert 0 < error < 2
