# /// case
# title = "A layers-first state is gathered wrongly but never used, and the failure is elsewhere"
# kind = "unrelated"
# gpus = 2
# raises = "IndexError"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.DataParallel(nn.GRU(2, 3, batch_first=True).cuda())

# %% train
out, state = net(torch.randn(4, 5, 2))
print(list(out.shape)[3])
