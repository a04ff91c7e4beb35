# /// case
# title = "A function is given the number of a GPU that the machine lacks"
# kind = "devices"
# gpus = 2
# raises = "invalid device ordinal"
# cause = "GPU is 3 on a machine with two."
# facts = ["cuda:3"]
# fix = "Use the first GPU"
# rule = "no-such-gpu"
# one_gpu_ok = true
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
net, x = nn.Linear(4, 1), torch.randn(8, 4)
EPOCHS, GPU = 3, 3


def fit(model, gpu, epochs):
    device = torch.device(f"cuda:{gpu}")
    model.to(device)
    return [model(x.to(device)).mean().item() for _ in range(epochs)]


# %% train
history = fit(net, GPU, EPOCHS)

# %% reference_fix
history = fit(net, 0, EPOCHS)

# %% check
assert len(history) == 3
