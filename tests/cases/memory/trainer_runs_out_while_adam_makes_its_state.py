# /// case
# title = "Old embeddings leave no room for the state of Trainer's optimizer"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["vectors"]
# rule = "leftovers-fill-gpu"
# memory = "1900KB"
# ///

# %% setup
import torch
from torch import nn
from transformers import Trainer, TrainingArguments

class Autoencoder(nn.Linear):
    def forward(self, x):
        return {"loss": (super().forward(x) - x).square().mean()}

vectors = torch.randn(1000, 250).cuda()

# %% setup
arguments = TrainingArguments("out", per_device_train_batch_size=4, max_steps=3, optim="adamw_torch", max_grad_norm=0, save_strategy="no", report_to=[])
trainer = Trainer(Autoencoder(250, 250), arguments, train_dataset=[{"x": torch.randn(250)} for _ in range(12)])

# %% train
trainer.train()

# %% check
assert trainer.state.global_step == 3
