# /// case
# title = "Every field of the batch is moved to the device, a file name too"
# kind = "ragged-batch"
# gpus = 0
# raises = "has no attribute 'to'"
# rule = "text-column"
# facts = ["source"]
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
rows = [{**{k: v[0] for k, v in tok(t, padding="max_length", max_length=9, return_tensors="pt").items()}, "labels": i % 2, "source": f"{i}.txt"} for i, t in enumerate(texts)]

# %% train
seen = 0
for batch in DataLoader(rows, 8):
    batch = {k: v.to("cpu") for k, v in batch.items()}
    net(**batch).loss.backward()
    seen += len(batch["labels"])

# %% check
assert seen == 24
