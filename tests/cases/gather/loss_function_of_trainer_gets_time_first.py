# /// case
# title = "Trainer hands a wrongly joined output to the user's loss function"
# kind = "gather"
# gpus = 2
# raises = "size"
# rule = "time-first-output"
# facts = ["steps", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)


class Ahead(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(2, 1)

    def forward(self, past, labels=None):
        return {"steps": self.gru(past.transpose(0, 1))[0]}


def squared_error(outputs, labels, num_items_in_batch=None):
    return (outputs["steps"][..., 0].T - labels).square().mean()


rows = [{"past": torch.randn(5, 2), "labels": torch.randn(5)} for _ in range(12)]
options = TrainingArguments("f", per_device_train_batch_size=3, num_train_epochs=1, save_strategy="no", report_to=[])

# %% train
trainer = Trainer(Ahead(), options, train_dataset=rows, compute_loss_func=squared_error)
trainer.train()

# %% check
assert trainer.state.global_step == 2
