# /// case
# title = "BCELoss from an earlier cell on a model that ends in a linear layer"
# kind = "label-range"
# rule = "bce-on-raw-scores"
# gpus = 0
# raises = "input should be between 0 and 1"
# facts = ["sigmoid", "BCEWithLogitsLoss"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
usage = torch.randn(64, 4) * 3
left = (usage[:, 0] > 0).float()


class Churn(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.score = nn.Linear(4, 4), nn.Linear(4, 1)

    def forward(self, x):
        x = x * torch.sigmoid(self.gate(x))
        return self.score(x).squeeze(-1)


churn, criterion = Churn(), nn.BCELoss()

# %% train
adam = torch.optim.Adam(churn.parameters(), lr=0.1)
for _ in range(8):
    for x, y in DataLoader(TensorDataset(usage, left), batch_size=16):
        guess = churn(x)
        loss = criterion(guess, y)
        adam.zero_grad()
        loss.backward()
        adam.step()

# %% check
assert ((churn(usage) > 0) == left.bool()).float().mean() > 0.9
