# /// case
# title = "A collator pads well, and then stacks the wrong things"
# kind = "unrelated"
# gpus = 0
# raises = "stack expects"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
from torch.nn.utils.rnn import pad_sequence

rows = [torch.ones(n, dtype=torch.long) for n in (2, 3, 4, 5)]


def collate(items):
    return torch.stack([pad_sequence(items, batch_first=True), torch.zeros(1)])

# %% train
next(iter(DataLoader(rows, 4, collate_fn=collate)))
