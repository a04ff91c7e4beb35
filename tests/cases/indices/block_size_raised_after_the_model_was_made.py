# /// case
# title = "A home-made language model with 16 positions, and batches sampled 24 long"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "index out of range"
# facts = ["16", "24"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
text = torch.arange(300) % 12
block_size = 24


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.where, self.head = nn.Embedding(12, 8), nn.Embedding(16, 8), nn.Linear(8, 12)

    def forward(self, idx):
        return self.head(self.letters(idx) + self.where(torch.arange(idx.shape[1], device=idx.device)))


def get_batch():
    starts = torch.randint(len(text) - block_size - 1, (4,))
    return torch.stack([text[s : s + block_size] for s in starts]), torch.stack([text[s + 1 : s + block_size + 1] for s in starts])


tiny = Tiny()

# %% train
adam = torch.optim.Adam(tiny.parameters(), lr=0.1)
for step in range(20):
    xb, yb = get_batch()
    loss = F.cross_entropy(tiny(xb).flatten(0, 1), yb.flatten())
    adam.zero_grad()
    loss.backward()
    adam.step()

# %% check
assert loss < 0.5 and xb.shape == (4, 16)
