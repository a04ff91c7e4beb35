# /// case
# title = "A loop's batch is too large, and its accuracy needs all the outputs"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["activations", "2048"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(2048, 8), torch.randint(0, 3, (2048,))
model = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 3)).cuda()

import copy

twin = copy.deepcopy(model).cpu()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

# %% train
hits = 0
for inputs, labels in DataLoader(TensorDataset(x, y), batch_size=2048):
    inputs, labels = inputs.cuda(), labels.cuda()
    outputs = model(inputs)
    loss = F.cross_entropy(outputs, labels)
    hits += (outputs.argmax(1) == labels).sum().item()
    optimizer.zero_grad()
    # one step for each batch
    loss.backward()
    optimizer.step()

# %% check
expected = F.cross_entropy(twin(x), y)
expected.backward()
assert torch.allclose(loss.cpu(), expected) and hits == (twin(x).argmax(1) == y).sum()
assert torch.allclose(model[0].weight.cpu(), twin[0].weight - 0.5 * twin[0].weight.grad, atol=1e-6)
