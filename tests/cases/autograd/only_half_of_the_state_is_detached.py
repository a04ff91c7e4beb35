# /// case
# title = "An LSTM's hidden state is detached after each step, and its cell state is not"
# kind = "autograd"
# gpus = 0
# raises = "backward through the graph a second time"
# facts = ["state", "detach"]
# rule = "state-carried-with-graph"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
lstm, windows = nn.LSTM(3, 3), torch.randn(4, 5, 2, 3)

# %% train
state = torch.zeros(1, 2, 3), torch.zeros(1, 2, 3)
for number, window in enumerate(windows):
    guess, state = lstm(window, state)
    F.mse_loss(guess, window).backward()
    state = state[0].detach(), state[1]

# %% check
assert number == 3 and state[1].abs().sum() > 0
