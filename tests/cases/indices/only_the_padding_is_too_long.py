# /// case
# title = "Short rows are padded to a fixed length that is beyond the positions"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "size of"
# facts = ["padded to 12 tokens", "longest row has 6"]
# ///

# %% setup
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel

torch.manual_seed(0)
masks = [(torch.arange(12) < n).long() for n in (4, 6, 3, 5)]
rows = [{"input_ids": 3 + 2 * mask, "attention_mask": mask} for mask in masks]
model = BertModel(BertConfig(vocab_size=12, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=8))

# %% train
tokens = 0
for batch in DataLoader(rows, batch_size=2):
    output = model(**batch)
    tokens += int(batch["attention_mask"].sum())

# %% reference_fix
tokens = 0
for batch in DataLoader([{key: field[:8] for key, field in row.items()} for row in rows], batch_size=2):
    output = model(**batch)
    tokens += int(batch["attention_mask"].sum())

# %% check
assert tokens == 18
