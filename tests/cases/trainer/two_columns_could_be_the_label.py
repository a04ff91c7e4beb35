# /// case
# title = "Either of two columns fits the model"
# kind = "trainer-columns"
# gpus = 0
# raises = "did not return a loss"
# rule = "label-column-name"
# facts = ["spam", "urgent"]
# advice_only = true
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
mail = datasets.Dataset.from_dict({**tok(texts), "spam": [0, 1] * 12, "urgent": [0, 0, 1] * 8})

# %% train
Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=mail, processing_class=tok).train()
