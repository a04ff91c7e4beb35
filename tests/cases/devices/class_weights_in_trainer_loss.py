# /// case
# title = "Class weights in `compute_loss` are on the CPU"
# kind = "devices"
# rule = "module-left-on-cpu"
# gpus = 2
# raises = "same device"
# cause = "The loss module is made from a CPU tensor at every step."
# facts = ["loss_fct", "weight"]
# ///

# %% setup
import torch
from torch import nn
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
balance = torch.tensor([0.3, 2.0])


class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss_fct = nn.CrossEntropyLoss(weight=balance)
        loss = loss_fct(outputs.logits, labels)
        return (loss, outputs) if return_outputs else loss


bert = BertForSequenceClassification(BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8))
rows = [{"input_ids": torch.randint(1, 30, (5,)), "labels": i % 2} for i in range(8)]
args = TrainingArguments("out", per_device_train_batch_size=2, num_train_epochs=1, save_strategy="no", report_to=[])

# %% train
result = Weighted(model=bert, args=args, train_dataset=rows).train()

# %% check
assert result.global_step == 2
