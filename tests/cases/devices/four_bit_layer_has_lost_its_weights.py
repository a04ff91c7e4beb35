# /// case
# title = "A layer of BERT gives way to a 4-bit one, which gets neither its weights nor a move"
# facts = ["intermediate.dense", "random"]
# kind = "device-mismatch"
# rule = "layer-never-quantized"
# raises = "AssertionError"
# needs = ["bitsandbytes"]
# advice_only = true
# ///

# %% setup
import torch
from bitsandbytes.nn import Linear4bit
from transformers import BertConfig, BertModel

model = BertModel(BertConfig(vocab_size=9, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=1))
model.encoder.layer[0].intermediate.dense = Linear4bit(64, 64)

# %% train
output = model(torch.ones(2, 4, dtype=torch.long))

# %% check
assert output.pooler_output.shape == (2, 64)
