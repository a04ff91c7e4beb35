# /// case
# title = "Shards by hand under Join, a slow rank 0, and padded predictions that are trimmed"
# kind = "healthy"
# guard = true
# gpus = 0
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
import time

torch.manual_seed(2)
rows, held_out = torch.randn(17, 4), TensorDataset(torch.randn(9, 4))
%config Nbguard.hang_seconds = 1

# %% train
def fit():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = DDP(nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        with model.join():
            for (x,) in DataLoader(TensorDataset(rows[rank::2]), batch_size=4):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
    if rank == 0:
        time.sleep(2.5)
    dist.barrier()
    with torch.no_grad():
        mine = []
        for (x,) in DataLoader(held_out, batch_size=2, sampler=DistributedSampler(held_out, shuffle=False)):
            mine.append(model(x))
    parts = [torch.empty(5, 1), torch.empty(5, 1)]
    dist.all_gather(parts, torch.cat(mine))
    torch.save(torch.stack(parts, 1).flatten()[: len(held_out)], f"found{rank}.pt")
    del model  # if it outlives the group, gloo can deadlock
    dist.destroy_process_group()

notebook_launcher(fit, num_processes=2, use_port=port)

# %% check
assert len(torch.load("found0.pt")) == 9
