# /// case
# title = "Embeddings are normalised with /= under Trainer, on two GPUs"
# kind = "autograd"
# gpus = 2
# raises = "modified by an inplace operation"
# facts = ["/="]
# rule = "changed-in-place"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import Trainer, TrainingArguments


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(3, 3)

    def forward(self, x, labels):
        z = self.project(x)
        z /= z.norm(dim=-1, keepdim=True)
        return {"loss": F.cross_entropy(z, labels)}


trainer = Trainer(Towers(), TrainingArguments("out", max_steps=2, per_device_train_batch_size=2, save_strategy="no", report_to="none"), train_dataset=[{"x": torch.randn(3), "labels": 1}] * 8)

# %% train
trainer.train()

# %% check
assert trainer.state.global_step == 2
