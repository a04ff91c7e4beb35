# /// case
# title = "The model detaches what it returns"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["detach"]
# rule = "loss-cut-off"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))


class Net(nn.Linear):
    def forward(self, x):
        return super().forward(x).detach().cpu()


model = Net(3, 3)

# %% train
for epoch in range(2):
    model.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()

# %% check
assert epoch == 1 and next(model.parameters()).grad.abs().sum() > 0
