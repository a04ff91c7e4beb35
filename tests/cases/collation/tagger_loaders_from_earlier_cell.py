# /// case
# title = "Words and tags of unequal length, in two loaders with workers"
# kind = "ragged-batch"
# gpus = 0
# raises = "RuntimeError"
# rule = "rows-not-padded"
# facts = ["words", "pad"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
sentences = [(torch.randint(1, 12, (n,)), torch.randint(0, 4, (n,))) for n in [3, 5, 2, 7, 4, 6] * 5]
fit_rows, dev_rows = random_split(sentences, [24, 6])
loaders = {"fit": DataLoader(fit_rows, 6, shuffle=True, num_workers=1), "dev": DataLoader(dev_rows, 6)}
tagger = nn.Sequential(nn.Embedding(12, 4, padding_idx=0), nn.Linear(4, 4))
opt = torch.optim.SGD(tagger.parameters(), lr=0.1)

# %% train
scored = 0
for phase in loaders:
    for words, tags in loaders[phase]:
        loss = F.cross_entropy(tagger(words).transpose(1, 2), tags)
        scored += int((tags != -100).sum())
        if phase == "fit":
            opt.zero_grad()
            loss.backward()
            opt.step()

# %% check
assert scored == 135
