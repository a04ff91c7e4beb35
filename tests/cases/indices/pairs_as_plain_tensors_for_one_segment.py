# /// case
# title = "Ids, mask and segments are plain tensors, passed in the right order to RoBERTa"
# kind = "index-range"
# rule = "segment-ids-beyond-table"
# gpus = 0
# raises = "index out of range in self"
# facts = ["segments", "2 rows"]
# ///

# %% setup
from transformers import RobertaConfig, RobertaModel
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
ids = torch.tensor([[0, 4, 2, 5, 2, 1], [0, 6, 7, 2, 4, 2]])
mask = (ids != 1).long()
segments = torch.tensor([[0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 1, 1]])
roberta = RobertaModel(RobertaConfig(vocab_size=8, type_vocab_size=1, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))

# %% train
output = roberta(ids, mask, segments)

# %% reference_fix
output = roberta(ids, mask)

# %% check
assert output.last_hidden_state.shape == (2, 6, 8) and roberta.config.type_vocab_size <= 2
