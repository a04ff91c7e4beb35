# /// case
# title = "Sentiment of -1, 0 and 1: here -1 is a class, and no row may be dropped"
# kind = "label-range"
# rule = "labels-are-codes"
# gpus = 0
# raises = "Target -1 is out of bounds"
# facts = ["-1"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
moods = [(torch.eye(3)[i % 3], i % 3 - 1) for i in range(48)]
judge = nn.Sequential(nn.Linear(3, 3), nn.LogSoftmax(1))

# %% train
adam = torch.optim.Adam(judge.parameters(), lr=0.3)
for _ in range(4):
    seen = 0
    for step, (x, mood) in enumerate(DataLoader(moods, batch_size=12, num_workers=1)):
        adam.zero_grad()
        nn.NLLLoss()(judge(x), mood).backward()
        adam.step()
        seen += len(x)

# %% check
assert seen == 48 and judge(torch.eye(3)).argmax(1).tolist() == [0, 1, 2]
