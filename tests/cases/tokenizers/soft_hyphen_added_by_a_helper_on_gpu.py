# /// case
# title = "A helper adds a soft hyphen in the failing cell, and positions overflow on a GPU"
# kind = "tokenizer-vocab"
# gpus = 1
# raises = "size of tensor"
# rule = "shredding-added-token"
# facts = ["00ad"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=12))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]


def extend(tokenizer, model):
    tokenizer.add_tokens(["lol", "\xad"])
    model.resize_token_embeddings(len(tokenizer))

# %% train
extend(tok, net)
batch = tok(texts, padding=True, return_tensors="pt").to("cuda")
out = net.cuda()(**batch)

# %% check
assert batch.input_ids.shape == (24, 8)
