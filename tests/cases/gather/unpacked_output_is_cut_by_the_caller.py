# /// case
# title = "The caller cuts its targets to the longest row, so the output must not grow to the padded length"
# kind = "gather"
# gpus = 2
# raises = "invalid shape"
# rule = "unpacked-without-total-length"
# facts = ["pad_packed_sequence"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

torch.manual_seed(0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2, batch_first=True)

    def forward(self, signal, n):
        packed = rnn.pack_padded_sequence(signal, n.cpu(), batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


net = nn.DataParallel(Denoiser().cuda())
signal, n = torch.randn(4, 20, 2).cuda(), torch.tensor([9, 3, 5, 4])

# %% train
clean = net(signal, n)
F.mse_loss(clean, signal[:, : n.max()]).backward()

# %% check
assert clean.shape == (4, 9, 2) and net.module.lstm.weight_hh_l0.grad is not None
