# /// case
# title = "The cell trains, and then collects validation logits with their graphs"
# kind = "out-of-memory"
# gpus = 1
# raises = "CUDA out of memory"
# facts = ["no_grad", "logits"]
# rule = "evaluation-keeps-graph"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(4096, 8), torch.randint(0, 3, (4096,)))
model = nn.Sequential(nn.Linear(8, 128), nn.GELU(), nn.Linear(128, 3)).cuda()
opt = torch.optim.Adam(model.parameters())

# %% train
for epoch in range(2):
    model.train()
    for x, y in DataLoader(data, batch_size=256):
        loss = F.cross_entropy(model(x.cuda()), y.cuda())
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    logits = []
    for x, y in DataLoader(data, batch_size=256):
        out = model(x.cuda())
        logits.append(out)
    accuracy = (torch.cat(logits).argmax(1).cpu() == data.tensors[1]).float().mean()

# %% check
assert epoch == 1 and accuracy > 0.2
