# /// case
# title = "Question, passage and answer as segments 0, 1 and 2 in BERT"
# kind = "index-range"
# rule = "segment-ids-beyond-table"
# gpus = 1
# raises = "device-side assert triggered"
# facts = ["token_type_ids", "type_vocab_size", "2"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from transformers import BertConfig, BertForSequenceClassification

torch.manual_seed(0)
triples = [{"input_ids": torch.randint(1, 8, (6,)), "token_type_ids": torch.tensor([0, 0, 1, 1, 2, 2]), "labels": i % 2} for i in range(8)]
reader = BertForSequenceClassification(BertConfig(vocab_size=8, max_position_embeddings=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)).cuda()

# %% train
losses = []
for batch in DataLoader(triples, batch_size=4):
    loss = reader(**{key: value.cuda() for key, value in batch.items()}).loss
    loss.backward()
    losses.append(loss.item())

# %% check
assert len(losses) == 2 and reader.config.type_vocab_size == 3
