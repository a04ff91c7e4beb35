# /// case
# title = "Accelerate shards, reshuffles and trims by itself"
# kind = "healthy"
# guard = true
# gpus = 2
# one_gpu_ok = true
# ///

# %% setup
import os, socket
import torch
from accelerate import Accelerator, notebook_launcher
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = str(probe.getsockname()[1])
torch.manual_seed(3)
data = TensorDataset(torch.randn(21, 4), torch.randint(2, (21,)))

# %% train
def fit():
    accelerator = Accelerator()
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model, optimizer, training, testing = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), DataLoader(data, 4, shuffle=True), DataLoader(data, 4)
    )
    for epoch in range(2):
        model.train()
        for x, y in training:
            optimizer.zero_grad()
            accelerator.backward(nn.functional.cross_entropy(model(x), y))
            optimizer.step()
        model.eval()
        found = []
        for x, y in testing:
            with torch.no_grad():
                found.append(accelerator.gather_for_metrics(model(x).argmax(1)))
    accelerator.wait_for_everyone()
    accelerator.save(torch.cat(found).cpu(), "found.pt")

notebook_launcher(fit, num_processes=2, use_port=port)

# %% check
assert len(torch.load("found.pt")) == 21
