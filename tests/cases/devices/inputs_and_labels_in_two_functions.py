# /// case
# title = "Nothing is moved, in training or in validation"
# kind = "devices"
# rule = "tensor-left-on-cpu"
# gpus = 1
# raises = "Input type (torch.FloatTensor)"
# cause = "The batches stay on the CPU in both functions."
# facts = ["frames", "CPU"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
DEVICE = torch.device("cuda")
clips = TensorDataset(torch.randn(24, 2, 9), torch.randint(0, 3, (24,)))


class Gesture(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv1d(2, 4, 3), nn.Linear(4, 3)

    def forward(self, x):
        return self.out(self.conv(x).mean(2))


def fit(net, batches):
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step, (frames, sign) in enumerate(batches):
        opt.zero_grad()
        F.cross_entropy(net(frames), sign).backward()
        opt.step()


@torch.no_grad()
def score(net, batches):
    hits, guesses = 0, []
    for frames, sign in batches:
        best = net(frames).argmax(1)
        hits += (best == sign).sum().item()
        guesses.extend(best.numpy())
    return hits, guesses

# %% train
net = Gesture().to(DEVICE)
fit(net, DataLoader(clips, batch_size=8))
hits, guesses = score(net, DataLoader(clips, batch_size=12))

# %% check
assert len(guesses) == 24 and hits == sum(int(g == y) for g, y in zip(guesses, clips.tensors[1]))
