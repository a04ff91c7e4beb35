# /// case
# title = "NumPy is given lists of GPU tensors after the loop"
# kind = "devices"
# rule = "gpu-tensor-to-numpy"
# gpus = 1
# raises = "can't convert cuda:0"
# cause = "Both lists hold GPU tensors with a graph."
# facts = ["errors"]
# ///

# %% setup
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
reg = nn.Linear(3, 1).cuda()
table = torch.randn(12, 4).cuda()

# %% train
errors, outputs = [], []
for part in table.split(4):
    estimate = reg(part[:, :3])[:, 0]
    errors.append(F.mse_loss(estimate, part[:, 3]))
    outputs.append(estimate)
rmse = np.sqrt(np.mean(errors))
spread = torch.cat(outputs).numpy().std()

# %% check
assert rmse > 0 and spread > 0
