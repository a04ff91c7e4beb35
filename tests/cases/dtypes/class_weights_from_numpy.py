# /// case
# title = "Only the class weights are float64"
# kind = "dtype"
# gpus = 0
# raises = "Double"
# rule = "float64-data"
# facts = ["weight", "float64"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import numpy as np

balance = torch.tensor(1 / np.array([0.2, 0.8]))
criterion = nn.CrossEntropyLoss(weight=balance)
net = nn.Linear(3, 2)
rows = TensorDataset(torch.rand(20, 3), torch.arange(20) % 2)

# %% train
seen = 0
for x, y in DataLoader(rows, batch_size=5, shuffle=True):
    criterion(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 20 and criterion.weight[0] == 5
