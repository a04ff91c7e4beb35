# /// case
# title = "Batches of one, and attention over a whole recording does not fit"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["one row", "2000"]
# rule = "row-too-large"
# memory = "8MB"
# advice_only = true
# ///

# %% setup
import torch
from torch import nn

class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, frames):
        return self.out((self.query(frames) @ frames.mT).softmax(2) @ frames).mean()

listener = Listener().cuda()
optimizer = torch.optim.Adam(listener.parameters())
recordings = [torch.randn(1, length, 8) for length in (50, 80, 2000)]

# %% train
for recording in recordings:
    optimizer.zero_grad()
    listener(recording.cuda()).square().backward()
    optimizer.step()
