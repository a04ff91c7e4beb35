# /// case
# title = "Two losses come back in a dict, and are weighted, logged and validated"
# kind = "wrapper"
# rule = "one-value-per-gpu"
# gpus = 3
# raises = "grad can be implicitly created"
# cause = "Every scalar is gathered into three."
# facts = ["DataParallel", "3", "box"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 4)

    def forward(self, image, kind, corner):
        out = self.head(image)
        hits = (out[:, :2].argmax(1) == kind).sum()
        return {"box": F.l1_loss(out[:, 2:], corner), "cls": F.cross_entropy(out[:, :2], kind), "hits": hits}


data = TensorDataset(torch.randn(24, 6), torch.randint(0, 2, (24,)), torch.rand(24, 2))
detector = nn.DataParallel(Detector().cuda())

# %% setup
def one_epoch(net, opt):
    log = []
    for batch in DataLoader(data, batch_size=12):
        parts = net(*batch)
        total = parts["box"] + 0.5 * parts["cls"]
        opt.zero_grad()
        total.backward()
        opt.step()
        log.append(f"{total:.3f} {parts['box'].item():.3f}")
    return log


@torch.no_grad()
def count_hits(net):
    hits = 0
    for batch in DataLoader(data, batch_size=12):
        hits += net(*batch)["hits"].item()
    return hits

# %% train
log = one_epoch(detector, torch.optim.SGD(detector.parameters(), lr=0.1))
hits = count_hits(detector)

# %% check
assert len(log) == 2
assert hits == (detector.module.head(data.tensors[0].cuda())[:, :2].argmax(1).cpu() == data.tensors[1]).sum()
