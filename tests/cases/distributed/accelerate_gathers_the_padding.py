# /// case
# title = "`gather` in place of `gather_for_metrics`"
# kind = "silent"
# guard = true
# gpus = 2
# one_gpu_ok = true
# rule = "evaluation-rows-repeated"
# facts = ["13", "16", "gather_for_metrics"]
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
held_out = TensorDataset(torch.randn(13, 4))

# %% train
def predict():
    accelerator = Accelerator()
    model, loader = accelerator.prepare(nn.Linear(4, 2), DataLoader(held_out, batch_size=4))
    model.eval()
    found = []
    for (x,) in loader:
        with torch.no_grad():
            found.append(accelerator.gather(model(x).argmax(1)))
    accelerator.save(torch.cat(found).cpu(), "found.pt")

notebook_launcher(predict, num_processes=2, use_port=port)

# %% check
assert len(torch.load("found.pt")) == 13
