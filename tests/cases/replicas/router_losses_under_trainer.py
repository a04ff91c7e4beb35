# /// case
# title = "Each expert layer keeps its balance loss, which `compute_loss` adds up"
# kind = "replicas"
# rule = "state-set-on-replica"
# gpus = 2
# raises = "has no attribute 'balance'"
# cause = "Only the replicas ever get `balance`."
# facts = ["balance", "Trainer"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)
class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 4)

    def forward(self, x):
        gates = self.router(x).softmax(1)
        self.balance = (gates**2).mean()
        return x * gates


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.out = nn.Sequential(Experts(), Experts()), nn.Linear(4, 2)

    def forward(self, x, labels):
        return {"loss": F.cross_entropy(self.out(self.layers(x)), labels)}


extras = []


class Balanced(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        outputs = model(**inputs)
        extra = sum(layer.balance for layer in self.model.layers)
        extras.append(extra)
        return outputs["loss"].mean() + 0.1 * extra


rows = [{"x": torch.randn(4), "labels": i % 2} for i in range(16)]
args = TrainingArguments("out", per_device_train_batch_size=4, num_train_epochs=1, save_strategy="no", report_to=[])

# %% train
Balanced(model=Mixture(), args=args, train_dataset=rows).train()

# %% check
assert len(extras) == 2 and all(e.requires_grad and e.dim() == 0 and e > 0 for e in extras)
