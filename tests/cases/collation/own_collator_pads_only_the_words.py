# /// case
# title = "A collator pads the words and stacks the tags"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "labels-not-padded"
# facts = ["row[1]"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
from torch.nn.utils.rnn import pad_sequence

corpus = [(torch.randint(1, 9, (n,)), torch.randint(0, 3, (n,))) for n in [4, 2, 6, 3] * 3]
tagger = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 3))
criterion = nn.CrossEntropyLoss(ignore_index=-1)


def collate(pairs):
    words, tags = zip(*pairs)
    return pad_sequence(words, batch_first=True), torch.stack(tags), [len(w) for w in words]

# %% train
tokens = tagged = 0
for words, tags, lengths in DataLoader(corpus, 4, collate_fn=collate):
    criterion(tagger(words).flatten(0, 1), tags.flatten()).backward()
    tokens, tagged = tokens + sum(lengths), tagged + int((tags != -1).sum())

# %% check
assert tokens == tagged == 45
