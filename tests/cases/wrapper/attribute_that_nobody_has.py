# /// case
# title = "A misspelt attribute is on neither the wrapper nor the model"
# kind = "unrelated"
# gpus = 2
# raises = "has no attribute 'wieght'"
# cause = "A typo."
# facts = []
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
probe = nn.DataParallel(nn.Linear(3, 2).cuda())

# %% train
print(probe.wieght.norm())
