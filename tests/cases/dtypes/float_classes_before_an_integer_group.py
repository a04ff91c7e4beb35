# /// case
# title = "Float class numbers are followed by a group number with as many values"
# kind = "dtype"
# gpus = 0
# raises = ["expected scalar type Long but found Float", "expected target dtype to be Long"]
# rule = "float-labels"
# facts = ["outcomes", "float32"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
outcomes, clinics = torch.Tensor([0, 1, 2, 1] * 3), torch.arange(12) % 3
patients = TensorDataset(torch.randn(12, 5), outcomes, clinics)
net = nn.Linear(5, 3)

# %% train
per_clinic = torch.zeros(3)
for x, y, clinic in DataLoader(patients, batch_size=4):
    losses = F.cross_entropy(net(x), y, reduction="none")
    losses.mean().backward()
    per_clinic.index_add_(0, clinic, losses.detach())

# %% check
assert per_clinic.min() > 0
