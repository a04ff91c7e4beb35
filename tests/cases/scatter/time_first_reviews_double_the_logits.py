# /// case
# title = "Time-first input is cut along time, and the logits come back twice"
# kind = "scatter"
# gpus = 2
# raises = "Expected input batch_size"
# rule = "batch-on-another-dimension"
# facts = ["text", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(9, 3), nn.GRU(3, 4), nn.Linear(4, 2)

    def forward(self, text):
        return self.out(self.rnn(self.embed(text))[1][-1])


net, batches = nn.DataParallel(Sentiment().cuda()), [(torch.randint(9, (10, 6)), torch.randint(2, (6,)))] * 2

# %% train
for words, stars in batches:
    F.cross_entropy(net(words.cuda()), stars.cuda()).backward()

# %% check
assert torch.allclose(net(words), net.module(words.cuda()), atol=1e-5)
