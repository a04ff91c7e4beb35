# /// case
# title = "A tagger's scores go to cross-entropy as batch, time, class"
# kind = "shape-mismatch"
# gpus = 0
# raises = "Expected target size"
# facts = ["4, 7, 5", "class"]
# rule = "class-dimension-last"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
words, tags = torch.randint(0, 9, (4, 7)), torch.randint(0, 5, (4, 7))
tagger = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 5))


def step(model, criterion):
    loss = criterion(model(words), tags)
    loss.backward()
    return loss

# %% train
loss = step(tagger, nn.CrossEntropyLoss())

# %% check
assert torch.allclose(loss, F.cross_entropy(tagger(words).flatten(0, 1), tags.flatten()))
