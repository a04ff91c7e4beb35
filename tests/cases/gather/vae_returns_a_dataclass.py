# /// case
# title = "forward returns a dataclass that holds a distribution"
# kind = "gather"
# gpus = 2
# raises = "object is not iterable"
# rule = "output-is-not-a-tensor"
# facts = ["Encoded", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from dataclasses import dataclass

torch.manual_seed(0)


@dataclass
class Encoded:
    code: torch.Tensor
    choice: torch.distributions.Categorical
    note: str = "ok"


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, x):
        code = self.layer(x)
        return Encoded(code, torch.distributions.Categorical(logits=code))


coder, x = Coder().cuda(), torch.randn(5, 3)

# %% train
coder = nn.DataParallel(coder)
result = coder(x)
result.choice.entropy().mean().backward()

# %% check
assert result.code.shape == result.choice.probs.shape == (5, 4) and result.note == "ok"
