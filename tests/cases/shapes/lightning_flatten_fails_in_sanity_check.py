# /// case
# title = "A LightningModule's Linear is wrong, and the sanity check meets it first"
# kind = "shape-mismatch"
# gpus = 0
# raises = "cannot be multiplied"
# facts = ["32", "72"]
# rule = "linear-after-flatten"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
import lightning as L

loader = DataLoader(TensorDataset(torch.randn(8, 1, 8, 8), torch.randint(0, 2, (8,))), batch_size=4)


class Lit(L.LightningModule):
    def __init__(self, width=2):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, width, 3), nn.BatchNorm2d(width))
        self.classifier = nn.Sequential(nn.Dropout(0.1), nn.Linear(width * 4 * 4, 2))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self.classifier(torch.flatten(self.features(x), 1)), y)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val", F.cross_entropy(self.classifier(torch.flatten(self.features(x), 1)), y))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

# %% train
lit = Lit()
fitter = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
fitter.fit(lit, loader, loader)

# %% check
assert fitter.global_step == 2 and lit.classifier[1].in_features == 72
