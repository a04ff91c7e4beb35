# /// case
# title = "Words are numbered from 1 to keep 0 for padding, and the table has no row to spare"
# kind = "index-range"
# rule = "table-too-small"
# gpus = 0
# raises = "index out of range"
# facts = ["10", "11"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
vocabulary = {f"w{i}": i for i in range(1, 11)}
lines = torch.randint(1, 10, (32, 5))
lines[21, 2] = 10
predictor = nn.Sequential(nn.Embedding(len(vocabulary), 4), nn.Linear(4, len(vocabulary)))
adam = torch.optim.Adam(predictor.parameters())

# %% train
for start in range(0, 32, 8):
    chunk = lines[start : start + 8]
    loss = F.cross_entropy(predictor(chunk[:, :-1]).view(-1, len(vocabulary)), chunk[:, 1:].reshape(-1))
    adam.zero_grad()
    loss.backward()
    adam.step()

# %% check
assert start == 24 and predictor(lines).shape == (32, 5, 11) and lines[21, 2] == 10
