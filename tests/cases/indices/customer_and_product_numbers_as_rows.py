# /// case
# title = "Two tables sized by the number of different ids, and fed raw ones"
# kind = "index-range"
# rule = "raw-ids"
# gpus = 0
# raises = "index out of range"
# facts = ["customers", "8", "90021"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
customers = 90_000 + 3 * (torch.arange(80) % 8)
products = 500 + 70 * (torch.arange(80) % 5)
stars = (customers % 2 + products % 3).float()


class Recommender(nn.Module):
    def __init__(self, n_customers, n_products):
        super().__init__()
        self.customer, self.product = nn.Embedding(n_customers, 1), nn.Embedding(n_products, 1)

    def forward(self, who, what):
        return (self.customer(who) + self.product(what)).squeeze(1)


shop = Recommender(len(customers.unique()), len(products.unique()))

# %% train
adam = torch.optim.Adam(shop.parameters(), lr=0.2)
for _ in range(15):
    for c, p, s in DataLoader(TensorDataset(customers, products, stars), batch_size=20, shuffle=True):
        adam.zero_grad()
        F.mse_loss(shop(c, p), s).backward()
        adam.step()

# %% check
assert F.mse_loss(shop(customers, products), stars) < 0.05 and shop.customer.num_embeddings == 8
