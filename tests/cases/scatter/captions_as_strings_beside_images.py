# /// case
# title = "A list of strings is copied whole beside the images"
# kind = "scatter"
# gpus = 3
# raises = "size"
# rule = "list-is-not-split"
# facts = ["captions", "list"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Captioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 2)

    def forward(self, images, captions):
        ids = torch.tensor([len(caption) for caption in captions], device=images.device)
        return torch.cat([images, self.words(ids)], 1)


fuse = nn.DataParallel(Captioned().cuda())
images, texts = torch.randn(4, 3).cuda(), ("a", "cat", "or", "dogs")

# %% train
joint = fuse(images, captions=texts)

# %% check
assert torch.equal(joint, fuse.module(images, texts))
