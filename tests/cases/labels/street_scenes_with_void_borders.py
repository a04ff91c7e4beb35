# /// case
# title = "Three classes and a void border of 255, with the loss kept in a class"
# kind = "label-range"
# rule = "void-label-not-ignored"
# gpus = 0
# raises = "Target 255 is out of bounds"
# facts = ["255", "ignore_index"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
truth = torch.randint(0, 3, (16, 5, 5))
scenes = F.one_hot(truth).permute(0, 3, 1, 2).float()
drawn = truth.clone()
drawn[4:, 0] = 255


class Coach:
    def __init__(self):
        self.net = nn.Conv2d(3, 3, 1)
        self.loss = nn.CrossEntropyLoss()
        self.adam = torch.optim.Adam(self.net.parameters(), lr=0.3)

    def run(self, loader):
        for image, mask in loader:
            self.adam.zero_grad()
            self.loss(self.net(image), mask).backward()
            self.adam.step()


coach = Coach()
streets = DataLoader(TensorDataset(scenes, drawn), batch_size=4)

# %% train
for _ in range(4):
    coach.run(streets)

# %% check
assert (coach.net(scenes).argmax(1) == truth).all() and (drawn == 255).any()
