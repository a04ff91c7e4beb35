# /// case
# title = "A lambda collator makes a float tensor of one empty list"
# kind = "dtype"
# gpus = 0
# raises = "indices"
# rule = "float-ids"
# facts = ["4"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import datasets
from torch.nn.utils.rnn import pad_sequence

rows = datasets.Dataset.from_dict({"ids": [[] if i == 4 else [1, 2] for i in range(12)], "y": [0, 1] * 6})
net = nn.EmbeddingBag(3, 2, padding_idx=0)
loader = DataLoader(rows, 4, collate_fn=lambda items: (pad_sequence([torch.tensor(r["ids"]) for r in items], True), torch.tensor([r["y"] for r in items])))

# %% train
seen = 0
for x, y in loader:
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 12
