# /// case
# title = "No id is free to pad with, so there is no sound patch"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "rows-not-padded"
# facts = ["pad"]
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
games = [(torch.arange(n) % 5, n % 2) for n in range(3, 11)]
moves = nn.EmbeddingBag(5, 2)

# %% train
for played, won in DataLoader(games, batch_size=4):
    F.cross_entropy(moves(played), won).backward()
