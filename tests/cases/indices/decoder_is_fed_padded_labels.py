# /// case
# title = "A translator's decoder reads the labels, padding and all"
# kind = "index-range"
# rule = "ignore-label-in-inputs"
# gpus = 0
# raises = "index out of range"
# facts = ["-100", "padding"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
targets = torch.randint(1, 8, (16, 6))
targets[5:, 4:] = -100


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(8, 4, padding_idx=0), nn.Linear(4, 8)

    def forward(self, previous):
        return self.out(self.words(previous))


translator = Translator()

# %% train
for (target,) in DataLoader(TensorDataset(targets), batch_size=4):
    F.cross_entropy(translator(target[:, :-1]).transpose(1, 2), target[:, 1:]).backward()

# %% check
assert (target[:, 4:] == -100).all() and translator.words.num_embeddings == 8
