# /// case
# title = "A shuffled loader with no DistributedSampler"
# kind = "silent"
# guard = true
# gpus = 0
# rule = "no-distributed-sampler"
# facts = ["DistributedSampler", "loader", "same rows"]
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
torch.manual_seed(1)
features = torch.randn(16, 4)

# %% train
def fit():
    dist.init_process_group("gloo")
    loader = DataLoader(TensorDataset(torch.arange(16), features), batch_size=4, shuffle=True)
    model, seen = DDP(nn.Linear(4, 1)), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        for ids, x in loader:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            seen += ids.tolist()
    torch.save(seen, f"seen{dist.get_rank()}.pt")
    del model  # if it outlives the group, gloo can deadlock
    dist.destroy_process_group()

notebook_launcher(fit, num_processes=2, use_port=port)

# %% check
first, second = torch.load("seen0.pt"), torch.load("seen1.pt")
assert sorted(first[:8] + second[:8]) == list(range(16)) and first[:8] != first[8:]
