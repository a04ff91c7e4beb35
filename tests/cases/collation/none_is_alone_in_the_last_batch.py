# /// case
# title = "Skipping in the collator would leave the last batch empty"
# kind = "ragged-batch"
# gpus = 0
# raises = "NoneType"
# rule = "missing-sample"
# facts = ["6", "16"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)


class Scans(Dataset):
    def __len__(self):
        return 17

    def __getitem__(self, i):
        try:
            return torch.ones(3) * (12 // ((i - 6) * (i - 16))), i % 2
        except ZeroDivisionError:
            print("skipping", i)


scans = Scans()
net = nn.Linear(3, 2)

# %% train
seen = 0
for x, y in DataLoader(scans, batch_size=4):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 15
