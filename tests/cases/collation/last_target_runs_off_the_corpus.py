# /// case
# title = "Every input block is full, and the last target is one character short"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects each tensor to be equal size"
# rule = "short-blocks"
# facts = ["context", "8", "7"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
context = 8
letters = torch.arange(20 * context) % 26
pairs = [(letters[at : at + context], letters[at + 1 : at + 1 + context]) for at in range(0, len(letters), context)]
speller = nn.Sequential(nn.Embedding(26, 4), nn.Linear(4, 26))

# %% train
seen = 0
for x, y in DataLoader(pairs, batch_size=4):
    F.cross_entropy(speller(x).flatten(0, 1), y.flatten()).backward()
    seen += y.numel()

# %% check
assert seen == 19 * 8 and torch.equal(y, (x + 1) % 26)
