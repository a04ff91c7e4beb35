# /// case
# title = "One protein is longer than a positional buffer"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "must match the size"
# facts = ["20", "27", "13"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from torch.nn.utils.rnn import pad_sequence

torch.manual_seed(0)
proteins = [(torch.randint(1, 9, (27 if i == 13 else 5 + i % 9,)), i % 2) for i in range(24)]


class PositionalEncoding(nn.Module):
    def __init__(self, max_len):
        super().__init__()
        self.register_buffer("pe", torch.randn(1, max_len, 6))

    def forward(self, x):
        return x + self.pe[:, : x.size(1)]


def collate(rows):
    return pad_sequence([chain for chain, _ in rows], batch_first=True), torch.tensor([kind for _, kind in rows])


folder = nn.Sequential(nn.Embedding(9, 6), PositionalEncoding(20), nn.Linear(6, 2))

# %% train
residues = 0
for chains, kinds in DataLoader(proteins, batch_size=6, shuffle=True, collate_fn=collate):
    F.cross_entropy(folder(chains).mean(1), kinds).backward()
    residues += int((chains > 0).sum())

# %% check
assert residues == sum(min(len(chain), 20) for chain, _ in proteins)
