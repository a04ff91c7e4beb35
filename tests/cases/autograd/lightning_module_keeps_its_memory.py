# /// case
# title = "A LightningModule keeps a GRU state on self"
# kind = "autograd"
# gpus = 0
# raises = "backward through the graph a second time"
# facts = ["self.memory"]
# rule = "state-carried-with-graph"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
import lightning as L


class Tracker(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.gru, self.memory = nn.GRU(2, 2, batch_first=True), None

    def training_step(self, batch, batch_idx):
        out, self.memory = self.gru(batch, self.memory)
        return F.mse_loss(out, batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


tracker = Tracker()

# %% train
fitter = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
fitter.fit(tracker, DataLoader(torch.randn(9, 4, 2), batch_size=3))

# %% check
assert fitter.global_step == 3 and tracker.memory is not None
