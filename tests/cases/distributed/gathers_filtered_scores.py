# /// case
# title = "Each rank keeps a different number of scores, and gathers them"
# kind = "distributed"
# guard = true
# gpus = 0
# rule = "collective-shapes-differ"
# raises = "ChildFailedError"
# facts = ["all_gather", "[4]", "[1]"]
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
scores = torch.tensor([0.9, 0.8, 0.7, 0.1, 0.6, 0.2, 0.95, 0.3])

# %% train
def collect():
    dist.init_process_group("gloo")
    mine = scores[dist.get_rank()::2]
    confident = mine[mine > 0.5]
    parts = [torch.zeros_like(confident) for _ in range(2)]
    dist.all_gather(parts, confident)
    if dist.get_rank() == 0:
        torch.save(torch.cat(parts), "kept.pt")
    dist.destroy_process_group()

notebook_launcher(collect, num_processes=2, use_port=port)

# %% check
assert torch.equal(torch.load("kept.pt").sort().values, scores[scores > 0.5].sort().values)
