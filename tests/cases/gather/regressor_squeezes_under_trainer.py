# /// case
# title = "A regression head squeezes its output, and the last evaluation batch leaves a GPU one row"
# kind = "gather"
# gpus = 2
# raises = "tensor has no dimensions"
# rule = "squeeze-on-one-row"
# facts = ["squeeze", "3"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)


class Rater(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop, self.head = nn.Dropout(0.3), nn.Linear(4, 1)

    def forward(self, features, labels):
        stars = torch.squeeze(self.head(self.drop(features)))
        return F.mse_loss(stars, labels), stars


reviews = [{"features": torch.randn(4), "labels": torch.rand(())} for _ in range(11)]
rater = Trainer(Rater(), TrainingArguments("stars", per_device_eval_batch_size=4, report_to=[]))

# %% train
guesses = rater.predict(reviews).predictions

# %% check
assert guesses.shape == (11,)
