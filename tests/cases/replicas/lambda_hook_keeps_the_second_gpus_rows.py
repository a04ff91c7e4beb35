# /// case
# title = "A function returns what its hook kept, which is on the second GPU"
# kind = "replicas"
# gpus = 2
# raises = "same device"
# rule = "hook-keeps-one-replica"
# facts = ["store", "one replica", "8"]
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


def embed(x):
    store = {}
    handle = body[1].register_forward_hook(lambda m, i, o: store.update(out=o))
    model(x.cuda())
    handle.remove()
    return store["out"].detach()

# %% train
mean, parts = torch.zeros(7).cuda(), []
for x, y in loader:
    parts.append((embed(x) - mean).cpu())
bank = torch.cat(parts)

# %% reference_fix
model.device_ids = [0]
mean, parts = torch.zeros(7).cuda(), []
for x, y in loader:
    parts.append((embed(x) - mean).cpu())
bank = torch.cat(parts)

# %% check
assert np.allclose(np.asarray(bank), body[:2](images.cuda()).detach().cpu().numpy(), atol=1e-6)
