# /// case
# title = "A reshape keeps the training batch size, and evaluation uses another"
# kind = "shape-mismatch"
# gpus = 0
# raises = "is invalid for input of size"
# facts = ["8", "5", "batch_size"]
# rule = "batch-size-fixed-in-view"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(40, 3, 5), torch.randn(40, 1))


class Mlp(nn.Module):
    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size
        self.out = nn.Linear(15, 1)

    def forward(self, x):
        return self.out(x.reshape(self.batch_size, 15))


@torch.no_grad()
def predict(model):
    return torch.cat([model(x) for x, _ in DataLoader(data, batch_size=5)])


mlp = Mlp(8)

# %% train
guesses = predict(mlp)

# %% check
assert torch.allclose(guesses, mlp.out(data.tensors[0].flatten(1)), atol=1e-5)
