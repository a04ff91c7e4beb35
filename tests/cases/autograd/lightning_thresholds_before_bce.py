# /// case
# title = "A LightningModule thresholds its probabilities before the loss"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = [">"]
# rule = "loss-cut-off"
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
        self.net, self.bce = nn.Linear(3, 1), nn.BCELoss()

    def training_step(self, batch):
        x, y = batch
        preds = (torch.sigmoid(self.net(x)).squeeze(1) > 0.5).float()
        self.log("acc", (preds == y).float().mean())
        return self.bce(preds, y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


lit = Lit()
before = lit.net.weight.detach().clone()

# %% train
fitter = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
fitter.fit(lit, DataLoader(TensorDataset(torch.randn(8, 3), torch.ones(8)), batch_size=4))

# %% check
assert not torch.equal(before, lit.net.weight)
