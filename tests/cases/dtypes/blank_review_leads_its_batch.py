# /// case
# title = "pad_sequence takes its dtype from a first row that is empty"
# kind = "dtype"
# gpus = 0
# raises = "indices"
# rule = "float-ids"
# facts = ["8"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
from torch.nn.utils.rnn import pad_sequence

reviews = [("!!" if i == 8 else "good film " * (1 + i % 3), i % 2) for i in range(16)]
vocab = {"good": 1, "film": 2}
net = nn.EmbeddingBag(3, 2, padding_idx=0)


def collate(items):
    ids = [torch.tensor([vocab[w] for w in text.split() if w in vocab]) for text, _ in items]
    return pad_sequence(ids, batch_first=True), torch.tensor([y for _, y in items])

# %% train
seen = 0
for x, y in DataLoader(reviews, batch_size=4, collate_fn=collate):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 16
