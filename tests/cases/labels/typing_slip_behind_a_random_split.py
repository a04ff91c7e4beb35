# /// case
# title = "One mistyped species in a Subset, on two GPUs"
# kind = "label-range"
# rule = "label-without-a-class"
# gpus = 2
# raises = "device-side assert triggered"
# facts = ["77", "22"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
species = torch.arange(120) % 3
petals = torch.eye(3)[species]
species[77] = 22
flowers = TensorDataset(petals, species)
training = torch.utils.data.Subset(flowers, list(range(119, 19, -1)))
botanist = nn.DataParallel(nn.Linear(3, 3).cuda())

# %% train
adam = torch.optim.Adam(botanist.parameters(), lr=0.3)
for _ in range(2):
    seen = 0
    for x, y in DataLoader(training, batch_size=20, shuffle=True):
        x, y = x.cuda(), y.cuda()
        loss = F.cross_entropy(botanist(x), y)
        adam.zero_grad()
        loss.backward()
        adam.step()
        seen += len(y)

# %% check
assert seen == 99 and botanist(torch.eye(3).cuda()).argmax(1).tolist() == [0, 1, 2]
