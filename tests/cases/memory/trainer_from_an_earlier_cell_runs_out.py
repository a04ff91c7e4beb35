# /// case
# title = "Trainer's batch is too large"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations", "64"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(vocab_size=20, hidden_size=16, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=32)
model = BertForSequenceClassification(config)
rows = [{"input_ids": torch.randint(0, 20, (32,)), "attention_mask": torch.ones(32, dtype=torch.long), "labels": torch.tensor(n % 2)} for n in range(64)]
trainer = Trainer(model, TrainingArguments("out", per_device_train_batch_size=64, num_train_epochs=1, save_strategy="no", report_to="none"), train_dataset=rows)

# %% train
trainer.train()

# %% check
assert trainer.state.global_step == 1
assert trainer.args.per_device_train_batch_size * trainer.args.gradient_accumulation_steps == 64
