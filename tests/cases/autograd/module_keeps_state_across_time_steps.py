# /// case
# title = "A cell's state lives on the module, which Accelerate trains one time step at a time"
# kind = "autograd"
# gpus = 0
# raises = "a second time"
# facts = ["self.h"]
# rule = "state-carried-with-graph"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from accelerate import Accelerator


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.h = nn.GRUCell(2, 2), torch.zeros(3, 2)

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h


accelerator = Accelerator()
net = accelerator.prepare(Cell())


def epoch(model):
    for window in torch.randn(3, 4, 3, 2):
        loss = 0
        for x in window:
            loss += F.mse_loss(model(x), x)
        accelerator.backward(loss)
    return loss

# %% train
last = epoch(net)

# %% check
assert last > 0 and net.h.abs().sum() > 0
