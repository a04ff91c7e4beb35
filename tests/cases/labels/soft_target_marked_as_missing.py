# /// case
# title = "One soft target is -1, for a vote that was not taken"
# kind = "label-range"
# rule = "bce-target-out-of-range"
# gpus = 0
# raises = "target should be between 0 and 1"
# facts = ["approval", "73", "-1"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
polls = [{"answers": torch.randn(3), "approval": torch.rand(())} for _ in range(90)]
polls[73]["approval"] = torch.tensor(-1.0)
net = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid(), nn.Flatten(0))

# %% train
seen = 0
for batch in DataLoader(polls, batch_size=16, shuffle=True):
    F.binary_cross_entropy(net(batch["answers"]), batch["approval"]).backward()
    seen += len(batch["approval"])

# %% check
assert seen == 89
