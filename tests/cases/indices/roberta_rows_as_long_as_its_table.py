# /// case
# title = "Rows tokenised earlier are as long as RoBERTa's table, which has two rows fewer to give"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "out of"
# facts = ["14", "16", "offset", "19"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
import datasets
from transformers import RobertaConfig, RobertaForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
lengths = [16 if i == 19 else 4 + i % 9 for i in range(24)]
rows = datasets.Dataset.from_dict({"input_ids": [[5] * n for n in lengths], "attention_mask": [[1] * n for n in lengths], "label": [0, 1] * 12})
config = RobertaConfig(vocab_size=8, max_position_embeddings=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
model = RobertaForSequenceClassification(config)

# %% train
arguments = TrainingArguments("out", per_device_train_batch_size=1, num_train_epochs=1, save_strategy="no", report_to=[])
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.train()

# %% check
assert trainer.state.global_step == 24
assert [len(row["input_ids"]) for row in trainer.train_dataset] == [min(n, 14) for n in lengths]
