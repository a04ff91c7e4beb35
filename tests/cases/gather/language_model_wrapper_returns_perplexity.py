# /// case
# title = "A float stands beside a transformers cache in the output"
# kind = "gather"
# gpus = 2
# raises = "'float' object is not iterable"
# rule = "output-is-not-a-tensor"
# facts = ["perplexity", "float"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)


class Scored(nn.Module):
    def __init__(self):
        super().__init__()
        self.lm = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1, n_positions=4))

    def forward(self, ids):
        out = self.lm(ids, labels=ids)
        return dict(out, perplexity=out.loss.exp().item())


scored = nn.DataParallel(Scored().cuda())

# %% train
result = scored(torch.randint(9, (4, 3)))

# %% check
assert 1 < result["perplexity"] < 20 and result["logits"].shape == (4, 3, 9)
