# /// case
# title = "The losses of the rows come with their mean, which is only logged"
# kind = "wrapper"
# gpus = 0
# raises = "grad can be implicitly created only for scalar outputs"
# cause = "backward is called on the losses of the 8 rows."
# facts = ["8", "criterion"]
# fix = "Average the loss"
# rule = "loss-never-reduced"
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
net, criterion = nn.Linear(3, 1), nn.MSELoss(reduction="none")
x, y = torch.randn(8, 3), torch.randn(8)


def run(x, y):
    errors = criterion(net(x).squeeze(1), y)
    return errors, errors.mean()


# %% train
loss, shown = run(x, y)
loss.backward()

# %% reference_fix
loss, shown = run(x, y)
loss.mean().backward()

# %% check
(wanted,) = torch.autograd.grad(run(x, y)[1], net.weight)
assert torch.allclose(net.weight.grad, wanted)
