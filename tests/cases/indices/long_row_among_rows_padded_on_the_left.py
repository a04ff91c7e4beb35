# /// case
# title = "Rows are padded on the left, so cutting off their ends would leave the short ones only padding"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "size of"
# facts = ["11 tokens in row 2"]
# advice_only = true
# ///

# %% setup
import torch
from transformers import BertConfig, BertModel

torch.manual_seed(0)
ids = torch.tensor([[0] * (11 - n) + list(range(1, n + 1)) for n in (3, 6, 11, 2)])
model = BertModel(BertConfig(vocab_size=12, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=8))

# %% train
output = model(ids, attention_mask=ids != 0)

# %% reference_fix
ids = ids[:, -8:]
output = model(ids, attention_mask=ids != 0)

# %% check
assert (ids != 0).sum(1).tolist() == [3, 6, 8, 2]
