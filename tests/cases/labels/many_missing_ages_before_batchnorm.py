# /// case
# title = "A fifth of the ages are missing, and BatchNorm has already seen them"
# kind = "label-range"
# rule = "bce-on-nan"
# gpus = 0
# raises = "input should be between 0 and 1"
# facts = ["NaN", "Age"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
import pandas as pd

torch.manual_seed(0)
people = pd.DataFrame({"Fare": torch.randn(60).tolist(), "Age": [None if i % 5 == 2 else i / 60 for i in range(60)]})
people["Survived"] = (people.Fare > 0).astype("float32")


class Passengers(Dataset):
    def __init__(self, frame):
        self.x = torch.tensor(frame[["Fare", "Age"]].to_numpy(), dtype=torch.float32)
        self.y = torch.tensor(frame[["Survived"]].to_numpy())

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        return self.x[i], self.y[i]


passengers = Passengers(people)
model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1), nn.Sigmoid())

# %% train
adam = torch.optim.Adam(model.parameters(), lr=0.2)
for _ in range(6):
    seen = 0
    for x, y in DataLoader(passengers, batch_size=20, shuffle=True):
        adam.zero_grad()
        F.binary_cross_entropy(model(x), y).backward()
        adam.step()
        seen += len(y)

# %% check
assert seen == 60 and model.eval()(torch.tensor([[2.0, 0.5]])) > 0.9
