# /// case
# title = "A model built from a config has no checkpoint to match, so here resizing is right"
# kind = "index-range"
# rule = "table-too-small"
# gpus = 0
# raises = "index out of range"
# facts = ["vocab_size", "11", "17"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

torch.manual_seed(0)
special, words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], list("abcdef")
for folder, entries in {"english": words, "multilingual": list("uvwxyz") + words}.items():
    BertTokenizer(vocab={token: i for i, token in enumerate(special + entries)}).save_pretrained(folder)
tokenizer = BertTokenizer.from_pretrained("multilingual")
model = BertForMaskedLM(BertConfig(vocab_size=11, max_position_embeddings=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
texts = ["u v w", "a b c"]

# %% train
for text in texts:
    ids = tokenizer(text, return_tensors="pt").input_ids
    model(ids, labels=ids).loss.backward()

# %% check
assert model.config.vocab_size == 17
