# /// case
# title = "Of two heads, the boxes end in a sigmoid and the one for BCELoss does not"
# kind = "label-range"
# rule = "bce-on-raw-scores"
# gpus = 0
# raises = "between 0 and 1"
# facts = ["detector.present"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.present, self.box = nn.Linear(6, 1), nn.Linear(6, 4)

    def forward(self, x):
        return self.present(x), self.box(x).sigmoid()


photos = TensorDataset(torch.randn(16, 6) * 3, torch.randint(0, 2, (16, 1)).float(), torch.rand(16, 4))
detector = Detector()

# %% train
for photo, has_object, corners in DataLoader(photos, batch_size=8):
    score, box = detector(photo)
    loss = F.binary_cross_entropy(score, has_object) + F.l1_loss(box, corners)
    loss.backward()

# %% reference_fix
for photo, has_object, corners in DataLoader(photos, batch_size=8):
    score, box = detector(photo)
    loss = F.binary_cross_entropy_with_logits(score, has_object) + F.l1_loss(box, corners)
    loss.backward()

# %% check
assert torch.allclose(loss, F.binary_cross_entropy(score.sigmoid(), has_object) + F.l1_loss(box, corners))
