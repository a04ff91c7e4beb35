# /// case
# title = "The squeezed row fails inside the replica, ahead of any gather"
# kind = "gather"
# gpus = 3
# raises = "Dimension out of range"
# rule = "squeeze-on-one-row"
# facts = ["squeeze", "7"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def pool(maps):
    return F.adaptive_max_pool1d(maps, 1).squeeze()


class TextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(2, 3, width) for width in (2, 3))

    def forward(self, x):
        return torch.cat([pool(conv(x)) for conv in self.convs], dim=1)


cnn = nn.DataParallel(TextCnn()).cuda()

# %% train
features = [cnn(batch) for batch in torch.randn(16, 2, 6).split(9)]

# %% check
assert torch.cat(features).shape == (16, 6)
