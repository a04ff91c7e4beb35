# /// case
# title = "Time-first sequences, a square mask and a batch-first padding mask in one call"
# kind = "scatter"
# gpus = 2
# raises = "mask"
# rule = "batch-on-another-dimension"
# facts = ["src", "DataParallel"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(4, 2, 8)
encoder = nn.DataParallel(nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).cuda())
causal, src, padding = torch.ones(7, 7).triu(1).bool().cuda(), torch.randn(7, 4, 4).cuda(), torch.zeros(4, 7).bool().cuda()

# %% train
memory = encoder(src, causal, src_key_padding_mask=padding)

# %% check
assert memory.shape == (7, 4, 4)
assert torch.allclose(encoder.eval()(src, causal, padding), encoder.module(src, causal, padding), atol=1e-5)
