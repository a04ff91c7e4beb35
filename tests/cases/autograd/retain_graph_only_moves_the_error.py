# /// case
# title = "retain_graph=True was added, as the first error suggested"
# kind = "autograd"
# gpus = 0
# raises = "modified by an inplace operation"
# facts = ["state", "detach"]
# rule = "state-carried-with-graph"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
series = torch.randn(4, 3, 5, 2)
lstm = nn.LSTM(2, 2, batch_first=True)
opt = torch.optim.SGD(lstm.parameters(), lr=0.1)
state = None

# %% train
steps = 0
for window in series:
    out, state = lstm(window, state)
    loss = F.mse_loss(out, window)
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()
    steps += 1

# %% check
assert steps == 4
