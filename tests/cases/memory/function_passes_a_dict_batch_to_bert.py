# /// case
# title = "A function trains BERT on dict batches, and reads the loss from its output"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations", "64"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(vocab_size=20, hidden_size=16, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=32)
model = BertForSequenceClassification(config)
rows = [{"input_ids": torch.randint(0, 20, (32,)), "attention_mask": torch.ones(32, dtype=torch.long), "labels": torch.tensor(n % 2)} for n in range(64)]

model.cuda()


def train(model, loader):
    opt, losses = torch.optim.AdamW(model.parameters()), []
    for batch in loader:
        batch = {key: value.cuda() for key, value in batch.items()}
        outputs = model(**batch)
        outputs.loss.backward()
        opt.step()
        opt.zero_grad()
        losses.append(outputs.loss.item())
    return losses

# %% train
losses = train(model, DataLoader(rows, batch_size=64))

# %% check
assert len(losses) == 1 and 0.6 < losses[0] < 0.8
