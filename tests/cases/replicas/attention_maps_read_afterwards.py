# /// case
# title = "Attention weights are read from the model after each batch"
# kind = "replicas"
# rule = "state-set-on-replica"
# gpus = 4
# raises = "'NoneType' object"
# cause = "They are set on the replicas."
# facts = ["last_weights"]
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.last_weights = nn.Linear(4, 1), None

    def forward(self, x):
        weights = self.score(x).softmax(1)
        self.last_weights = weights.detach()[..., 0]
        return (weights * x).sum(1)


reader, pages = nn.DataParallel(Reader().cuda()), torch.randn(10, 5, 4)

# %% train
def attention_maps(net):
    maps = []
    for chunk in pages.split(7):
        net(chunk)
        maps.append(net.module.last_weights.cpu())
    return torch.cat(maps)


maps = attention_maps(reader)

# %% check
assert torch.allclose(maps, reader.module.score(pages.cuda()).softmax(1)[..., 0].cpu(), atol=1e-5)
