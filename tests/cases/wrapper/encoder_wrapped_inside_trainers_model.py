# /// case
# title = "The encoder is wrapped by hand and the whole model by Trainer"
# kind = "wrapper"
# rule = "wrapped-twice"
# gpus = 2
# raises = "same device"
# cause = "Trainer adds a second wrapper."
# facts = ["encoder", "Trainer"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)
class Rater(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.out = nn.DataParallel(nn.Linear(4, 4)), nn.Linear(4, 2)

    def forward(self, x, labels):
        return {"loss": F.cross_entropy(self.out(self.encoder(x)), labels)}


rows = [{"x": torch.randn(4), "labels": i % 2} for i in range(16)]
args = TrainingArguments("out", per_device_train_batch_size=4, num_train_epochs=1, save_strategy="no", report_to=[])

# %% train
trainer = Trainer(model=Rater(), args=args, train_dataset=rows)
trainer.train()

# %% check
assert trainer.state.global_step == 2
