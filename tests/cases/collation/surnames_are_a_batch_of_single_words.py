# /// case
# title = "Each text of a batch is a single word"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "tokenizer-call-not-padded"
# facts = ["padding"]
# ///

# %% setup
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

torch.manual_seed(0)
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "john", "berg", "##son"])})
net = BertForSequenceClassification(BertConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
people = [{"name": name, "label": i % 2} for i, name in enumerate(["johnson", "berg", "john", "bergson"])]

# %% train
for batch in DataLoader(people, batch_size=4):
    inputs = tok(batch["name"], return_tensors="pt")
    net(**inputs, labels=batch["label"]).loss.backward()

# %% check
assert inputs["input_ids"].shape == (4, 4)
