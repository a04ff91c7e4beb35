# /// case
# title = "The label table has as many rows as the batch, so the scores look like a similarity matrix"
# kind = "scatter"
# gpus = 2
# raises = "size"
# rule = "shared-argument-is-split"
# facts = ["prompts"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Match(nn.Module):
    def forward(self, x, table):
        return x @ table.T


match, prompts = nn.DataParallel(Match()), torch.randn(6, 3).cuda()

# %% train
for x in torch.randn(12, 3).cuda().split(6):
    scores = match(x, prompts)
    loss = F.binary_cross_entropy_with_logits(scores, torch.ones(6, 6).cuda())

# %% check
assert torch.allclose(scores, x @ prompts.T, atol=1e-5)
