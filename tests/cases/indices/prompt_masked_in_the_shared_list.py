# /// case
# title = "A dataset masks the prompt in a list that is also its input"
# kind = "index-range"
# rule = "ignore-label-in-inputs"
# gpus = 0
# raises = "index out of range"
# facts = ["-100", "input_ids", "labels"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
class Instructions(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, i):
        input_ids = [1 + (i + step) % 7 for step in range(6)]
        labels = input_ids
        labels[:2] = [-100] * 2
        return {"input_ids": torch.tensor(input_ids), "labels": torch.tensor(labels)}


lm = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 8))
loader = DataLoader(Instructions(), batch_size=4)

# %% train
for batch in loader:
    F.cross_entropy(lm(batch["input_ids"]).transpose(1, 2), batch["labels"]).backward()

# %% check
assert batch["input_ids"].min() >= 1 and (batch["labels"][:, :2] == -100).all()
