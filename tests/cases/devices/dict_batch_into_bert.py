# /// case
# title = "A batch of dicts goes into BERT without being moved"
# kind = "devices"
# rule = "tensor-left-on-cpu"
# gpus = 1
# raises = "same device"
# cause = "The result of `.to` is thrown away."
# facts = ["batch", "input_ids"]
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification

torch.manual_seed(0)
bert = BertForSequenceClassification(BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)).cuda()
rows = [{"input_ids": torch.randint(1, 30, (5,)), "labels": i % 2} for i in range(12)]
adam = torch.optim.Adam(bert.parameters())

# %% train
right = 0
for batch in DataLoader(rows, batch_size=4):
    out = bert(**batch)
    out.loss.backward()
    adam.step()
    adam.zero_grad()
    right += (out.logits.argmax(-1) == batch["labels"]).sum().item()

# %% check
assert 0 <= right <= 12 and adam.state
