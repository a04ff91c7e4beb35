# /// case
# title = "Word vectors from NumPy feed an LSTM, in a function, on two GPUs"
# kind = "dtype"
# gpus = 2
# rule = "float64-weights"
# raises = ["float64", "Double"]
# facts = ["words.weight", "float64"]
# ///

# %% setup
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
vectors = np.random.default_rng(0).normal(size=(30, 8))
reviews, stars = torch.randint(30, (8, 5)), torch.randint(3, (8,))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30, 8)
        self.words.weight = nn.Parameter(torch.tensor(vectors))
        self.lstm, self.head = nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, ids):
        return self.head(self.lstm(self.words(ids))[0][:, -1])


def fit(net, x, y):
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for epoch in range(2):
        loss = F.cross_entropy(net(x.cuda()), y.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

# %% train
reader = nn.DataParallel(Reader().cuda())
fit(reader, reviews, stars)

# %% reference_fix
reader = nn.DataParallel(Reader().cuda().float())
fit(reader, reviews, stars)

# %% check
learnt = reader.module.words.weight.detach().cpu().numpy()
assert learnt.dtype == np.float32 and 0.001 < np.abs(learnt - vectors).max() < 0.1
