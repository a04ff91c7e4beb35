# /// case
# title = "A collator pads the tags with -1, and the loss ignores -100"
# kind = "label-range"
# rule = "unlabelled-rows"
# gpus = 0
# raises = "Target -1 is out of bounds"
# facts = ["-1", "ignore_index"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from torch.nn.utils.rnn import pad_sequence

torch.manual_seed(0)
sentences = [torch.randint(1, 9, (3 + i % 4,)) for i in range(24)]
tagged = [(words, words % 3) for words in sentences]
tagger = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 3))


def pad(rows):
    words, tags = zip(*rows)
    return pad_sequence(words, batch_first=True), pad_sequence(tags, batch_first=True, padding_value=-1)

# %% train
adam = torch.optim.Adam(tagger.parameters(), lr=0.2)
criterion = nn.CrossEntropyLoss()
for _ in range(5):
    for words, tags in DataLoader(tagged, batch_size=8, collate_fn=pad):
        loss = criterion(tagger(words).view(-1, 3), tags.view(-1))
        adam.zero_grad()
        loss.backward()
        adam.step()

# %% check
assert (tagger(torch.arange(1, 9)).argmax(1) == torch.arange(1, 9) % 3).all()
