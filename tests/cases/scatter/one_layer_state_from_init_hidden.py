# /// case
# title = "A one-layer state made in the call is a single piece"
# kind = "scatter"
# gpus = 4
# raises = "Expected hidden size"
# rule = "batch-on-another-dimension"
# facts = ["hidden", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(2, 8, batch_first=True)

    def init_hidden(self, rows):
        return torch.zeros(1, rows, 8).cuda()

    def forward(self, x, hidden):
        out, hidden = self.gru(x, hidden)
        return out[:, -1], hidden


tracker = nn.DataParallel(Tracker().cuda())

# %% train
for x in torch.randn(13, 3, 2).split(8):
    position, h = tracker(x, tracker.module.init_hidden(len(x)))

# %% check
assert h.shape == (1, 5, 8) and torch.allclose(position, h[0])
