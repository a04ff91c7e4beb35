# /// case
# title = "forward returns a count and an accuracy as Python numbers"
# kind = "gather"
# gpus = 4
# raises = "'int' object is not iterable"
# rule = "output-is-not-a-tensor"
# facts = ["hits", "int"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Judge(nn.Module):
    def forward(self, scores, truth):
        hits = (scores.argmax(1) == truth).sum().item()
        return scores.softmax(1), hits, hits / len(truth)


judge = nn.DataParallel(Judge())
scores, truth = torch.eye(8), torch.tensor([0, 1, 2, 0, 0, 0, 6, 7])

# %% train
probabilities, right, accuracy = judge(scores, truth)

# %% check
assert right == 5 and accuracy == 5 / 8 and probabilities.shape == (8, 8)
