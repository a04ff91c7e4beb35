# /// case
# title = "Each table gets its own ids, but was given the other one's size"
# kind = "index-range"
# rule = "table-too-small"
# gpus = 2
# raises = "device-side assert triggered"
# facts = ["recommender.books", "5"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
class Recommender(nn.Module):
    def __init__(self, n_readers, n_books):
        super().__init__()
        self.readers, self.books = nn.Embedding(n_readers, 4), nn.Embedding(n_books, 4)

    def forward(self, reader, book):
        return (self.readers(reader) * self.books(book)).sum(1)


pairs = torch.cartesian_prod(torch.arange(5), torch.arange(6))
loans = DataLoader(TensorDataset(pairs[:, 0], pairs[:, 1], torch.rand(30)), batch_size=10)
recommender = Recommender(6, 5).cuda()
parallel = nn.DataParallel(recommender)

# %% train
losses = []
for reader, book, rating in loans:
    loss = F.mse_loss(parallel(reader.cuda(), book.cuda()), rating.cuda())
    loss.backward()
    losses.append(loss.item())

# %% reference_fix
recommender = Recommender(5, 6).cuda()
parallel = nn.DataParallel(recommender)

losses = []
for reader, book, rating in loans:
    loss = F.mse_loss(parallel(reader.cuda(), book.cuda()), rating.cuda())
    loss.backward()
    losses.append(loss.item())

# %% check
assert len(losses) == 3 and recommender.books.num_embeddings == 6
