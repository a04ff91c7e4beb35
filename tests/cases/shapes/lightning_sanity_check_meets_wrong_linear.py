# /// case
# title = "Lightning's sanity check is the first to reach a Linear of the wrong width"
# kind = "shapes"
# rule = "linear-after-flatten"
# gpus = 1
# raises = "cannot be multiplied"
# facts = ["648", "512"]
# ///

# %% setup
import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

photos = TensorDataset(torch.rand(32, 3, 20, 20), torch.randint(0, 4, (32,)))


class Petals(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.head = nn.Linear(512, 4)

    def forward(self, x):
        return self.head(self.features(x))

    def training_step(self, batch, index):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

# %% train
net = Petals()
fitter = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
fitter.fit(net, DataLoader(photos, 16), DataLoader(photos, 16))

# %% check
assert fitter.global_step == 2
