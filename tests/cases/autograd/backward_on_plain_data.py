# /// case
# title = "backward is called on a tensor that no model made"
# kind = "unrelated"
# gpus = 0
# raises = "does not require grad"
# facts = []
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randint(0, 3, (12,))
model = nn.Linear(3, 3)

# %% train
print(model)
x.sum().backward()
