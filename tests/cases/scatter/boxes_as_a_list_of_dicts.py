# /// case
# title = "Per-image targets in a list are each cut up, and every replica gets all of them"
# kind = "scatter"
# gpus = 2
# raises = "size"
# rule = "list-is-not-split"
# facts = ["targets", "list"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, images, targets):
        wanted = torch.stack([target["boxes"].mean(0) for target in targets])
        return {"loss": (self.head(images) - wanted).square().mean()}


net = nn.DataParallel(Centres().cuda())
images, targets = torch.randn(6, 3), [{"boxes": torch.rand(n, 2)} for n in (2, 3, 4, 2, 2, 5)]

# %% train
loss = net(images, targets)["loss"].mean()

# %% check
assert torch.allclose(loss, net.module(images.cuda(), [{"boxes": t["boxes"].cuda()} for t in targets])["loss"])
