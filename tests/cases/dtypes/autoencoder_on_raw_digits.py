# /// case
# title = "Bytes are both the input and the target, with no loader"
# kind = "dtype"
# gpus = 0
# raises = "same dtype"
# rule = "uint8-pixels"
# facts = ["uint8"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
digits = torch.randint(0, 256, (12, 16), dtype=torch.uint8)
net = nn.Sequential(nn.Linear(16, 4), nn.Linear(4, 16), nn.Sigmoid())

# %% train
for batch in digits.split(4):
    loss = F.mse_loss(net(batch), batch)
    loss.backward()

# %% check
assert loss < 0.5
