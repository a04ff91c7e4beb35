# /// case
# title = "A stock CLIP's logits meet a square target in the user's loss function"
# kind = "gather"
# gpus = 2
# raises = "Target size"
# rule = "tall-similarity-matrix"
# facts = ["logits_per_image", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import CLIPConfig, CLIPModel

torch.manual_seed(0)


def pair_loss(logits):
    return F.binary_cross_entropy_with_logits(logits, torch.eye(len(logits), device=logits.device))


tower = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
config = CLIPConfig(text_config=dict(tower, vocab_size=9), vision_config=dict(tower, image_size=4, patch_size=2), projection_dim=3)
clip = nn.DataParallel(CLIPModel(config).cuda())
batch = {"input_ids": torch.randint(9, (4, 3)), "pixel_values": torch.randn(4, 3, 4, 4)}

# %% train
out = clip(**{name: value.to("cuda") for name, value in batch.items()})
pair_loss(out.logits_per_image).backward()

# %% check
assert out.logits_per_image.shape == (4, 4) and clip.module.logit_scale.grad is not None
