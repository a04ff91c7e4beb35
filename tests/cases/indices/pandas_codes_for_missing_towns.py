# /// case
# title = "Two categorical columns with missing values, each with a table in a ModuleList"
# kind = "index-range"
# rule = "missing-category"
# gpus = 1
# raises = "device-side assert triggered"
# facts = ["-1", "9"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
import pandas as pd

torch.manual_seed(0)
homes = pd.DataFrame({"kind": ["flat", "house"] * 20, "town": ["a", "b", "c", "d"] * 10, "roof": ["tile", "slate"] * 20})
homes.loc[9, "town"] = homes.loc[33, "roof"] = None
homes = homes.astype("category")
codes = torch.tensor(homes.apply(lambda column: column.cat.codes).to_numpy(), dtype=torch.long)
sales = TensorDataset(codes, torch.randn(40, 1))


class Pricer(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, 2) for size in sizes)
        self.out = nn.Linear(2 * len(sizes), 1)

    def forward(self, cats):
        return self.out(torch.cat([table(cats[:, i]) for i, table in enumerate(self.tables)], 1))


pricer = Pricer([homes[name].nunique() for name in homes]).cuda()

# %% train
seen = 0
for cats, price in DataLoader(sales, batch_size=8):
    loss = F.mse_loss(pricer(cats.cuda()), price.cuda())
    loss.backward()
    print(loss.item())
    seen += len(price)

# %% check
assert seen == 40
towns = pricer(torch.tensor([[0, town, 0] for town in range(-1, 4)]).cuda())
assert len(towns.unique()) == 5, "the missing town shares a row with a real one"
