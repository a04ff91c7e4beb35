# /// case
# title = "A stored grey PIL image, in a shuffled part of the data, fails in Lightning"
# kind = "ragged-batch"
# gpus = 0
# raises = "permute"
# rule = "mixed-image-channels"
# facts = ["23"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
import lightning as L
import numpy as np
from PIL import Image


class Birds(Dataset):
    def __init__(self):
        self.photos = [Image.new("L" if i == 23 else "RGB", (4, 4)) for i in range(30)]

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, i):
        return torch.tensor(np.array(self.photos[i])).permute(2, 0, 1) / 255, i % 2


class Spotter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))

    def training_step(self, batch, _):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


birds = Birds()
fit_part, dev_part = random_split(birds, [24, 6])

# %% train
trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Spotter(), DataLoader(fit_part, 6), DataLoader(dev_part, 6))

# %% check
assert trainer.global_step == 4
