# /// case
# title = "The attribute is read before the model has run"
# kind = "unrelated"
# gpus = 2
# raises = "'NoneType' object"
# cause = "It would be None on one GPU too."
# facts = []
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
print(reader.module.last_weights.shape)
reader(pages)
