# /// case
# title = "A head that the loss never uses"
# kind = "distributed"
# guard = true
# gpus = 2
# one_gpu_ok = true
# rule = "unused-parameters"
# raises = "ChildFailedError"
# facts = ["sentiment", "find_unused_parameters"]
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

class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.tags, self.sentiment = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(8, 2)

    def forward(self, x):
        return self.tags(self.body(x).relu())

def training_loop():
    accelerator = Accelerator()
    model = Tagger()
    loader = DataLoader(TensorDataset(torch.randn(24, 4), torch.randint(3, (24,))), batch_size=4)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
    for x, y in loader:
        optimizer.zero_grad()
        accelerator.backward(nn.functional.cross_entropy(model(x), y))
        optimizer.step()
    open(f"done{accelerator.process_index}", "w").close()

# %% train
notebook_launcher(training_loop, num_processes=2, use_port=port)

# %% check
assert os.path.exists("done0") and os.path.exists("done1")
