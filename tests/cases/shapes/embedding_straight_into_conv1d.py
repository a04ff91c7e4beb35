# /// case
# title = "An embedding's output goes to Conv1d with its features last"
# kind = "shape-mismatch"
# gpus = 0
# raises = "channels instead"
# facts = ["channel", "6", "10"]
# rule = "channels-last"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
ids, mood = torch.randint(0, 20, (12, 10)), torch.randint(0, 2, (12,))


class TextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv, self.out = nn.Embedding(20, 6), nn.Conv1d(6, 4, 3), nn.Linear(4, 2)

    def forward(self, ids):
        return self.out(self.conv(self.embed(ids)).amax(-1))


cnn = TextCnn()

# %% train
loss = F.cross_entropy(cnn(ids), mood)
loss.backward()

# %% check
assert torch.allclose(cnn(ids), cnn.out(cnn.conv(cnn.embed(ids).transpose(1, 2)).amax(-1)))
