# /// case
# title = "A pre-hook keeps the input of the last layer"
# kind = "replicas"
# gpus = 2
# raises = "The expanded size"
# rule = "hook-keeps-one-replica"
# facts = ["seen", "one replica's input", "4", "8"]
# ///

# %% setup
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
body = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3)).cuda()
model = nn.DataParallel(body)
images, species = torch.randn(24, 5), torch.arange(24) % 3
loader = DataLoader(TensorDataset(images, species), batch_size=8)

seen = {}
body[2].register_forward_pre_hook(lambda m, args: seen.update(z=args[0].detach().cpu()))

# %% train
bank = torch.zeros(24, 7)
for i, (x, y) in enumerate(loader):
    model(x.cuda())
    bank[i * 8 : i * 8 + 8] = seen["z"]

# %% reference_fix
model.device_ids = [0]
bank = torch.zeros(24, 7)
for i, (x, y) in enumerate(loader):
    model(x.cuda())
    bank[i * 8 : i * 8 + 8] = seen["z"]

# %% check
assert np.allclose(np.asarray(bank), body[:2](images.cuda()).detach().cpu().numpy(), atol=1e-6)
