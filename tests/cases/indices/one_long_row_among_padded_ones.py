# /// case
# title = "Rows are padded to the longest, which alone has more tokens than there are positions"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 0
# raises = "size of"
# facts = ["11 tokens in row 2"]
# ///

# %% setup
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertModel

torch.manual_seed(0)
ids = pad_sequence([torch.arange(1, n + 1) for n in (4, 6, 11, 5)], batch_first=True)
model = BertModel(BertConfig(vocab_size=12, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=8))

# %% train
output = model(ids, attention_mask=ids != 0)

# %% reference_fix
ids = ids[:, :8]
output = model(ids, attention_mask=ids != 0)

# %% check
assert (ids != 0).sum(1).tolist() == [4, 6, 8, 5]
