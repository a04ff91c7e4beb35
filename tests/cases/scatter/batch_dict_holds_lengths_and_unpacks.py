# /// case
# title = "A batch dict holds a list of lengths, and forward also unpacks to the local length"
# kind = "scatter"
# gpus = 2
# raises = "len(lengths)"
# rule = "list-is-not-split"
# facts = ["n_frames", "list"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

torch.manual_seed(0)


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, batch):
        packed = rnn.pack_padded_sequence(batch["audio"], batch["n_frames"], batch_first=True)
        return rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


net, batch = nn.DataParallel(Frames().cuda()), {"audio": torch.randn(5, 6, 2).cuda(), "n_frames": [6, 5, 3, 2, 2]}

# %% train
states = net(batch)

# %% check
assert torch.allclose(states, net.module(batch), atol=1e-5)
