# /// case
# title = "Spectrograms of unequal duration reach torch.stack in a hand-written collator"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "rows-not-padded"
# facts = ["mel", "gather"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
clips = [{"mel": torch.rand(6, 10 + i % 4), "word": i % 3} for i in range(16)]
ear = nn.Sequential(nn.Conv1d(6, 3, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten())


def gather(items):
    return torch.stack([item["mel"] for item in items]), torch.tensor([item["word"] for item in items])


def run(batch_size):
    heard = 0
    for mel, word in DataLoader(clips, batch_size, collate_fn=gather):
        F.cross_entropy(ear(mel), word).backward()
        heard += int((mel != 0).sum())
    return heard

# %% train
heard = run(4)

# %% check
assert heard == sum(clip["mel"].numel() for clip in clips)
