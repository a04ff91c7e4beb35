# /// case
# title = "Nine validation rows on two ranks are counted as ten"
# kind = "silent"
# guard = true
# gpus = 0
# rule = "evaluation-rows-repeated"
# facts = ["9", "10", "DistributedSampler", "duplicate"]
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
held_out = TensorDataset(torch.randn(9, 4), torch.randint(2, (9,)))

# %% train
def validate():
    dist.init_process_group("gloo")
    model = DDP(nn.Linear(4, 2)).eval()
    loader = DataLoader(held_out, batch_size=4, sampler=DistributedSampler(held_out, shuffle=False))
    counts = torch.zeros(2)
    with torch.no_grad():
        for x, y in loader:
            counts += torch.tensor([(model(x).argmax(1) == y).sum(), len(y)])
    dist.all_reduce(counts)
    torch.save(counts, f"counts{dist.get_rank()}.pt")
    del model  # if it outlives the group, gloo can deadlock
    dist.destroy_process_group()

notebook_launcher(validate, num_processes=2, use_port=port)

# %% check
assert torch.load("counts0.pt")[1] == 9
