# /// case
# title = "Both halves of an LSTM's state are sent to the global device"
# kind = "devices"
# rule = "tensor-pinned-to-one-gpu"
# gpus = 3
# raises = "same device"
# cause = "`device` is cuda:0 on every replica."
# facts = ["h0", "cuda:0", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda:0")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(4, 3, batch_first=True), nn.Linear(3, 2)

    def forward(self, series):
        h0 = torch.zeros(1, series.size(0), 3).to(device)
        c0 = torch.zeros(1, series.size(0), 3, device=device)
        return self.out(self.lstm(series, (h0, c0))[0][:, -1])


inputs, targets = torch.randn(12, 5, 4), torch.randint(0, 2, (12,))
model = nn.DataParallel(Net().to(device))

# %% train
opt, seen = torch.optim.SGD(model.parameters(), lr=0.1), 0
for x, y in DataLoader(TensorDataset(inputs, targets), batch_size=6):
    opt.zero_grad()
    F.cross_entropy(model(x.to(device)), y.to(device)).backward()
    opt.step()
    seen += len(y)

# %% check
assert seen == 12 and all(p.grad is not None for p in model.parameters())
