# /// case
# title = "One label is None, and so are many notes that the collator never reads"
# kind = "ragged-batch"
# gpus = 0
# raises = "NoneType"
# rule = "missing-sample"
# facts = ["grade", "5"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
parts = [{"note": None if i % 3 else "worn", "x": torch.randn(4), "grade": None if i == 5 else i % 2} for i in range(12)]
net = nn.Linear(4, 2)


def collate(rows):
    return torch.stack([row["x"] for row in rows]), torch.tensor([row["grade"] for row in rows])

# %% train
seen = 0
for x, y in DataLoader(parts, batch_size=4, collate_fn=collate):
    F.cross_entropy(net(x), y).backward()
    seen += len(y)

# %% check
assert seen == 11
