# /// case
# title = "The cell with backward is run a second time"
# kind = "unrelated"
# gpus = 0
# raises = "backward through the graph a second time"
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
loss = F.cross_entropy(model(x), y)
loss.backward()

# %% train
loss.backward()
