# /// case
# title = "A collator asks the tokenizer for tensors and not for padding"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "tokenizer-call-not-padded"
# facts = ["padding"]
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


def collate(rows):
    return tok([text for text, _ in rows], truncation=True, return_tensors="pt"), torch.tensor([y for _, y in rows])


loader = DataLoader([(text, i % 2) for i, text in enumerate(texts)], 8, collate_fn=collate)

# %% train
seen = 0
for inputs, y in loader:
    net(**inputs, labels=y).loss.backward()
    seen += len(y)

# %% check
assert seen == 24
