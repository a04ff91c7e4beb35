# /// case
# title = "The collator adds class weights to every batch of a Trainer"
# kind = "scatter"
# gpus = 2
# raises = "weight tensor"
# rule = "shared-argument-is-split"
# facts = ["class_weight", "5"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 5)

    def forward(self, x, labels, class_weight=None):
        logits = self.head(x)
        return {"loss": F.cross_entropy(logits, labels, weight=class_weight), "logits": logits}


def collate(rows):
    return {**torch.utils.data.default_collate(rows), "class_weight": torch.arange(1.0, 6)}


rows = [{"x": torch.randn(3), "labels": n % 5} for n in range(19)]
options = TrainingArguments("w", per_device_train_batch_size=4, num_train_epochs=1, save_strategy="no", report_to=[])

# %% train
trainer = Trainer(Weighted(), options, collate, rows)
trainer.train()
guesses = trainer.predict(rows).predictions

# %% check
assert trainer.state.global_step == 3 and guesses.shape == (19, 5)
