# /// case
# title = "Rank 1's batch skips an expert"
# kind = "distributed"
# guard = true
# gpus = 0
# rule = "unused-parameters"
# raises = "ChildFailedError"
# facts = ["rank 1", "expert.weight"]
# ///

# %% setup
import os, socket
import torch
import torch.distributed as dist
from accelerate import notebook_launcher
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = str(probe.getsockname()[1])

class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.expert = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, hard):
        return self.expert(self.shared(x)) if hard else self.shared(x)

# %% train
def run():
    dist.init_process_group("gloo")
    model = DDP(Mixture())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        model(torch.randn(2, 4), hard=step != 2 or dist.get_rank() == 0).square().mean().backward()
        optimizer.step()
    torch.save(model.module.expert.weight.detach(), f"weight{dist.get_rank()}.pt")
    del model  # if it outlives the group, gloo can deadlock
    dist.destroy_process_group()

notebook_launcher(run, num_processes=2, use_port=port)

# %% check
assert torch.equal(torch.load("weight0.pt"), torch.load("weight1.pt"))
