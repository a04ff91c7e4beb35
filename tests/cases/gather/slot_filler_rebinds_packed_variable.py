# /// case
# title = "An encoder submodule rebinds one variable to pack and unpack, and the loss is inside forward"
# kind = "gather"
# gpus = 3
# raises = "RuntimeError"
# rule = "unpacked-without-total-length"
# facts = ["pad_packed_sequence", "total_length"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

torch.manual_seed(0)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 6, batch_first=True, dropout=0.2, num_layers=2)

    def forward(self, x, n):
        x = rnn.pack_padded_sequence(x, n.tolist(), batch_first=True, enforce_sorted=False)
        x, _ = self.gru(x)
        x, _ = rnn.pad_packed_sequence(x, batch_first=True)
        return x


class Slots(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = Encoder(), nn.Linear(6, 3)

    def forward(self, frames, n, slots):
        return F.cross_entropy(self.head(self.encoder(frames, n)).transpose(1, 2), slots)


def fit(net, batches):
    net = nn.DataParallel(net.cuda())
    sgd, losses = torch.optim.SGD(net.parameters(), lr=0.1), []
    for batch in batches:
        loss = net(**{key: value.cuda() for key, value in batch.items()}).mean()
        loss.backward()
        sgd.step()
        losses.append(loss.item())
    return losses


data = [{"frames": torch.randn(6, 8, 4), "n": torch.tensor([8, 3, 5, 4, 2, 6]), "slots": torch.randint(3, (6, 8))}] * 2
filler = Slots()

# %% train
history = fit(filler, data)

# %% check
assert len(history) == 2
