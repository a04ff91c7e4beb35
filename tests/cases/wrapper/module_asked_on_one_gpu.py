# /// case
# title = "Saving asks for `.module`, but one GPU means no wrapper"
# kind = "wrapper"
# rule = "model-not-wrapped"
# gpus = 1
# raises = "has no attribute 'module'"
# cause = "The wrapper is added only on several GPUs."
# facts = ["coder", ".module"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
coder = nn.Linear(3, 2).cuda()
if torch.cuda.device_count() > 1:
    coder = nn.DataParallel(coder)

# %% train
torch.save(coder.module.state_dict(), "coder.pt")

# %% check
assert list(torch.load("coder.pt")) == ["weight", "bias"]
