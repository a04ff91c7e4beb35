# /// case
# title = "A word list was read with surrogateescape"
# kind = "tokenizer-vocab"
# gpus = 0
# raises = "TypeError"
# rule = "unencodable-added-token"
# facts = ["dce9"]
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
slang = b"lol caf\xe9 omg".decode(errors="surrogateescape").split()

# %% train
tok.add_tokens(slang)
net.resize_token_embeddings(len(tok))

# %% check
assert tok.tokenize("w10 omg") == ["w10", "omg"]
