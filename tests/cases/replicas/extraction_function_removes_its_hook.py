# /// case
# title = "A function collects features with a hook, removes it and returns half of them"
# kind = "replicas"
# gpus = 2
# raises = "boolean index did not match"
# rule = "hook-keeps-one-replica"
# facts = ["grabbed", "grab", "one replica", "Sequential[1]"]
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


def extract(model, loader):
    grabbed, parts = {}, []

    def grab(layer, inputs, output):
        grabbed["z"] = output.detach().cpu()

    handle = model.module[1].register_forward_hook(grab)
    with torch.no_grad():
        for x, _ in loader:
            model(x.cuda())
            parts.append(grabbed["z"])
    handle.remove()
    return torch.cat(parts).numpy()

# %% train
bank = extract(model, loader)
centres = [bank[species.numpy() == k].mean(0) for k in range(3)]

# %% reference_fix
model.device_ids = [0]
bank = extract(model, loader)
centres = [bank[species.numpy() == k].mean(0) for k in range(3)]

# %% check
assert np.allclose(np.asarray(bank), body[:2](images.cuda()).detach().cpu().numpy(), atol=1e-6)
