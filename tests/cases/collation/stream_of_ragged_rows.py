# /// case
# title = "An iterable dataset gives rows of unequal length"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "rows-not-padded"
# facts = ["pad"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)


class Log(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ((torch.ones(2 + i % 3, dtype=torch.long), i % 2) for i in range(10))


net = nn.EmbeddingBag(2, 2, padding_idx=0)

# %% train
seen = 0
for x, y in DataLoader(Log(), batch_size=5):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 10
