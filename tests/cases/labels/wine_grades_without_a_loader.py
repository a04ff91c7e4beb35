# /// case
# title = "Wine grades 3 to 8 as labels of six classes, in full batches"
# kind = "label-range"
# rule = "labels-are-codes"
# gpus = 0
# raises = "is out of bounds"
# facts = ["3", "8", "y_train"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

torch.manual_seed(0)
grades = 3 + torch.arange(90) % 6
chemistry = torch.eye(9)[grades] + 0.05 * torch.randn(90, 9)
X_train, X_test, y_train, y_test = chemistry[:72], chemistry[72:], grades[:72], grades[72:]
taster = nn.Linear(9, 6)

# %% train
sgd = torch.optim.Adam(taster.parameters(), lr=0.2)
for epoch in range(20):
    sgd.zero_grad()
    F.cross_entropy(taster(X_train), y_train).backward()
    sgd.step()
accuracy = (taster(X_test).argmax(1) == y_test).float().mean()

# %% check
assert accuracy == 1
