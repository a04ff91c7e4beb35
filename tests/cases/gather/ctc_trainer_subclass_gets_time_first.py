# /// case
# title = "A Trainer subclass computes CTC from a time-first entry of the output"
# kind = "gather"
# gpus = 2
# raises = "input_lengths must be of size batch_size"
# rule = "time-first-output"
# facts = ["emissions", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import Trainer, TrainingArguments

torch.manual_seed(0)


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(3, 5)

    def forward(self, audio, labels=None):
        return {"emissions": self.out(audio).transpose(0, 1).log_softmax(-1), "energy": audio.square().mean((1, 2))}


class CtcTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        text = inputs.pop("labels")
        outputs = model(**inputs)
        return F.ctc_loss(outputs["emissions"], text, [9] * len(text), [2] * len(text))


clips = [{"audio": torch.randn(9, 3), "labels": torch.tensor([1, 2])} for _ in range(12)]
arguments = TrainingArguments("asr", per_device_train_batch_size=3, num_train_epochs=1, save_strategy="no", report_to=[])
asr = CtcTrainer(Speech(), arguments, train_dataset=clips)

# %% train
asr.train()

# %% check
assert asr.state.global_step == 2
