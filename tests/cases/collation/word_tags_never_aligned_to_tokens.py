# /// case
# title = "The tags count words and not tokens, which padding would hide"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "labels-not-padded"
# facts = ["labels"]
# advice_only = true
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForTokenClassification, BertTokenizer, Trainer, TrainingArguments, DataCollatorWithPadding

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForTokenClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=3))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
rows = [{**tok(text), "labels": [1] * len(text.split())} for text in texts]

# %% train
for batch in DataLoader(rows, 8, collate_fn=DataCollatorWithPadding(tok)):
    net(**batch).loss.backward()
