# /// case
# title = "A slice ends at the longest row, in a model that is used only to predict"
# kind = "gather"
# gpus = 4
# raises = "invalid shape"
# rule = "padding-trimmed-in-forward"
# facts = ["span_scores", "max"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 1)

    def forward(self, sizes, ids):
        ids = ids[:, : sizes.max().item()]
        return {"span_scores": self.table(ids)[..., 0], "sizes": sizes}


scorer = nn.DataParallel(Scorer()).cuda().eval()
sizes, ids = torch.tensor([7, 2, 3, 4, 5, 1, 2, 2]), torch.randint(9, (8, 7))

# %% train
with torch.inference_mode():
    result = scorer(sizes, ids)

# %% check
assert torch.equal(result["span_scores"], scorer.module.table(ids.cuda())[..., 0])
