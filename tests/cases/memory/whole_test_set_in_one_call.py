# /// case
# title = "no_grad is not enough for the whole test set at once"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["no_grad"]
# rule = "evaluation-keeps-graph"
# memory = "1MB"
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
model.eval()
predicted = model(x.cuda()).argmax(1)

# %% check
assert len(predicted) == 2048
