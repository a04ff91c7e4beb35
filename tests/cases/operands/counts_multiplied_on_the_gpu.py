# /// case
# title = "A confusion matrix is the product of two one-hot tensors, which works only on the CPU"
# kind = "operand"
# rule = "operands-differ"
# gpus = 1
# advice_only = true
# raises = "not implemented for 'Long'"
# facts = ["floats", "int64", "one_hot"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
classes = (torch.arange(24) % 3).cuda()
rows = torch.randn(24, 5).cuda()
model = nn.Linear(5, 3).cuda()

# %% train
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for epoch in range(4):
    logits = model(rows)
    loss = F.cross_entropy(logits, classes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    confusion = F.one_hot(classes, 3).T @ F.one_hot(logits.argmax(1), 3)

