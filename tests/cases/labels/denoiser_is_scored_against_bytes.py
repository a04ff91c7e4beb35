# /// case
# title = "A denoiser reads scaled pixels, but its targets are still bytes"
# kind = "label-range"
# rule = "bce-targets-not-scaled"
# gpus = 0
# raises = "target should be between 0 and 1"
# facts = ["255", "clean"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
clean = torch.randint(0, 256, (32, 1, 4, 4)).float()
clean[0, 0, 0, 0] = 255
pages = TensorDataset(clean / 255 + 0.05 * torch.randn_like(clean), clean)
denoiser = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.Sigmoid())
criterion = nn.BCELoss()

# %% train
for noisy, page in DataLoader(pages, batch_size=8):
    restored = denoiser(noisy)
    loss = criterion(restored, page)
    loss.backward()

# %% reference_fix
for noisy, page in DataLoader(pages, batch_size=8):
    restored = denoiser(noisy)
    loss = criterion(restored, page / 255)
    loss.backward()

# %% check
assert torch.allclose(loss, F.binary_cross_entropy(restored, clean[24:] / 255))
