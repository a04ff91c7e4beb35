# /// case
# title = "Trainer gives each GPU one row"
# kind = "replicas"
# rule = "batchnorm-on-lone-row"
# gpus = 2
# raises = "Expected more than 1 value"
# cause = "`per_device_train_batch_size` is 1."
# facts = ["Trainer", "BatchNorm"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)
class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 2))

    def forward(self, x, labels):
        return {"loss": F.cross_entropy(self.layers(x), labels)}


rows = [{"x": torch.randn(4), "labels": i % 2} for i in range(15)]
args = TrainingArguments("out", per_device_train_batch_size=1, num_train_epochs=1, save_strategy="no", report_to=[])
trainer = Trainer(model=Tabular(), args=args, train_dataset=rows)

# %% train
trainer.train()

# %% check
assert trainer.state.global_step >= 3 and trainer.state.epoch == 1
