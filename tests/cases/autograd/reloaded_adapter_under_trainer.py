# /// case
# title = "A LoRA adapter is loaded again to go on training"
# kind = "autograd"
# gpus = 0
# raises = "does not require grad"
# facts = ["is_trainable"]
# rule = "everything-frozen"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=12, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
get_peft_model(GPT2LMHeadModel(config), LoraConfig(task_type="CAUSAL_LM", r=2)).save_pretrained("adapter")
model = PeftModel.from_pretrained(GPT2LMHeadModel(config), "adapter")
rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4
trainer = Trainer(model, TrainingArguments("out", max_steps=2, save_strategy="no", report_to="none"), train_dataset=rows)

# %% train
trainer.train()

# %% check
assert all(p.requires_grad == ("lora_" in name) for name, p in model.named_parameters())
assert any(p.abs().sum() > 0 for name, p in model.named_parameters() if "lora_B" in name)
