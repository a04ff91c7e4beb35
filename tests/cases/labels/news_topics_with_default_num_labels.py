# /// case
# title = "Four topics, and a model left at its default of two labels"
# kind = "label-range"
# rule = "too-few-classes"
# gpus = 0
# raises = "is out of bounds"
# facts = ["num_labels", "2", "4"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
import datasets
from transformers import DistilBertConfig, DistilBertForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
news = datasets.Dataset.from_dict({"input_ids": [[1, 2 + i % 4] for i in range(48)], "label": [i % 4 for i in range(48)]})
parts = news.train_test_split(8, seed=0)
config = DistilBertConfig(vocab_size=8, dim=8, hidden_dim=8, n_layers=1, n_heads=1, max_position_embeddings=4)
sorter = DistilBertForSequenceClassification(config)
arguments = TrainingArguments("out", max_steps=3, save_strategy="no", report_to=[])
trainer = Trainer(sorter, arguments, train_dataset=parts["train"], eval_dataset=parts["test"])

# %% train
trainer.train()
guesses = trainer.predict(parts["test"]).predictions

# %% check
assert guesses.shape == (8, 4) and len(trainer.train_dataset) == 40 and sorter.config.num_labels == 4
