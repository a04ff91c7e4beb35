# /// case
# title = "Splitting on spaces skips a blank field, so one row is a value short"
# kind = "collation"
# gpus = 0
# raises = "stack expects each tensor to be equal size"
# rule = "feature-count-differs"
# near = ["rows-not-padded"]
# facts = ["row 6", "4 features", "has 3"]
# advice_only = true
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader

lines = [f"{day}.5 {'' if day == 6 else 40 + day} 3.0 {1000 - day}" for day in range(12)]
days = [{"weather": torch.tensor([float(field) for field in line.split()]), "rain": 0.5} for line in lines]
forecaster = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))

# %% train
for batch in DataLoader(days, batch_size=4):
    (forecaster(batch["weather"]).squeeze(1) - batch["rain"]).pow(2).mean().backward()
