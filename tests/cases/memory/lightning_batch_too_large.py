# /// case
# title = "Lightning's batch is too large"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations", "64"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
import lightning as L


class Lit(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lit, loader = Lit(), DataLoader(TensorDataset(torch.randn(128, 1, 20, 20), torch.zeros(128).long()), batch_size=64)

# %% train
fitter = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False, accelerator="gpu", devices=1)
fitter.fit(lit, loader)

# %% check
assert fitter.global_step == 2
