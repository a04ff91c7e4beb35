# /// case
# title = "Star ratings 1 to 5, split at random, with a validation pass in a function"
# kind = "label-range"
# rule = "labels-counted-from-one"
# gpus = 1
# raises = "device-side assert triggered"
# facts = ["1", "5", "restart"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
class Ratings(Dataset):
    def __init__(self):
        self.stars = [1 + i % 5 for i in range(100)]
        self.vectors = torch.eye(6)[self.stars] + 0.05 * torch.randn(100, 6)

    def __len__(self):
        return 100

    def __getitem__(self, i):
        return {"vector": self.vectors[i], "stars": self.stars[i]}


everything = Ratings()
fit_part, held_part = random_split(everything, [80, 20])
fit_loader, held_loader = DataLoader(fit_part, 20, shuffle=True), DataLoader(held_part, 10)
rater = nn.Linear(6, 5).cuda()
objective = nn.CrossEntropyLoss()


def one_pass(loader, solver=None):
    right = 0
    for item in loader:
        wanted = item["stars"].cuda()
        scores = rater(item["vector"].cuda())
        cost = objective(scores, wanted)
        if solver:
            solver.zero_grad()
            cost.backward()
            solver.step()
        right += (scores.argmax(1) == wanted).sum().item()
    return right / len(loader.dataset)

# %% train
solver = torch.optim.Adam(rater.parameters(), lr=0.2)
for _ in range(6):
    one_pass(fit_loader, solver)
accuracy = one_pass(held_loader)

# %% check
assert accuracy == 1 and min(everything.stars) == 1
