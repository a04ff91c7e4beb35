# /// case
# title = "A Trainer subclass weights its token loss, and forgets to flatten"
# kind = "shape-mismatch"
# gpus = 0
# raises = "Expected target size"
# facts = ["class", "5"]
# rule = "class-dimension-last"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments

model = BertForTokenClassification(BertConfig(vocab_size=9, hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1, num_labels=5))
rows = [{"input_ids": [1, 2, 3], "labels": [-100, 4, 0]}] * 4


class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = nn.CrossEntropyLoss(weight=torch.ones(5))(outputs.logits, labels)
        return (loss, outputs) if return_outputs else loss


trainer = Weighted(model, TrainingArguments("out", max_steps=2, save_strategy="no", report_to="none"), train_dataset=rows)

# %% train
trainer.train()

# %% check
assert trainer.state.global_step == 2
