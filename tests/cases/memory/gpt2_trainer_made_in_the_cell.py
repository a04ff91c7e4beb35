# /// case
# title = "The cell makes a Trainer for GPT-2, whose logits are the largest tensor"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations", "32"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=500, n_positions=16, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
rows = [{"input_ids": list(range(16)), "attention_mask": [1] * 16, "labels": list(range(16))}] * 64

# %% train
args = TrainingArguments("out", per_device_train_batch_size=32, gradient_accumulation_steps=2, num_train_epochs=1, save_strategy="no", report_to="none")
trainer = Trainer(model, args, train_dataset=rows)
trainer.train()

# %% check
assert trainer.state.global_step == 1 and args.per_device_train_batch_size * args.gradient_accumulation_steps == 64
