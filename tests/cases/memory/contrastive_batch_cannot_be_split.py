# /// case
# title = "Accumulation would change a loss that compares the rows of a batch"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations"]
# rule = "batch-too-large"
# memory = "8MB"
# advice_only = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(2048, 8), torch.randint(0, 3, (2048,))
model = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)).cuda()

# %% train
for step in range(2):
    z = model(x.cuda())
    loss = F.cross_entropy(z @ z.T, torch.arange(len(z), device=z.device))
    loss.backward()
