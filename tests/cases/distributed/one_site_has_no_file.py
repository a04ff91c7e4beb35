# /// case
# title = "The last of three ranks cannot open its second file, and the others lose their connection"
# kind = "distributed"
# guard = true
# gpus = 0
# raises = "ChildFailedError"
# rule = "rank-failed-first"
# facts = ["rank 2", "FileNotFoundError", "week1_site2.pt"]
# advice_only = true
# ///

# %% setup
import os, socket
import torch
import torch.distributed as dist
from accelerate import notebook_launcher
from torch import nn
from torch.nn.parallel import DistributedDataParallel

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = str(probe.getsockname()[1])
torch.manual_seed(0)
for week, site in [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]:
    torch.save(torch.randn(6, 3), f"week{week}_site{site}.pt")

# %% train
def learn_demand():
    dist.init_process_group("gloo")
    forecaster = DistributedDataParallel(nn.Linear(3, 1))
    adam = torch.optim.Adam(forecaster.parameters())
    for week in range(2):
        readings = torch.load(f"week{week}_site{dist.get_rank()}.pt")
        adam.zero_grad()
        forecaster(readings).abs().mean().backward()
        adam.step()

notebook_launcher(learn_demand, num_processes=3, use_port=port)
