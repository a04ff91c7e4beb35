# /// case
# title = "A collate function from an earlier cell names a GPU that is not there"
# kind = "devices"
# rule = "no-such-gpu"
# gpus = 1
# raises = "invalid device ordinal"
# cause = "The loader holds the old function, through a partial."
# facts = ["cuda:1"]
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
from functools import partial


def collate(rows, scale):
    return torch.stack(rows).to("cuda:1") * scale


loader = DataLoader(list(torch.ones(6, 2)), batch_size=3, collate_fn=partial(collate, scale=2))

# %% train
total = sum(batch.sum().item() for batch in loader)

# %% check
assert total == 24
