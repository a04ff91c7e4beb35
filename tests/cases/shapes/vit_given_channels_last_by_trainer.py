# /// case
# title = "Trainer gives a ViT images with their channels last"
# kind = "shape-mismatch"
# gpus = 0
# raises = "channel dimension"
# facts = ["channel", "3"]
# rule = "channels-last"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

model = ViTForImageClassification(ViTConfig(hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1, image_size=8, patch_size=4))
rows = [{"pixel_values": torch.rand(8, 8, 3), "labels": n % 2} for n in range(4)]

# %% train
trainer = Trainer(model, TrainingArguments("out", max_steps=2, save_strategy="no", report_to="none"), train_dataset=rows)
trainer.train()

# %% check
assert trainer.state.global_step == 2
