# /// case
# title = "The epoch's function never tells the sampler which epoch it is"
# kind = "silent"
# guard = true
# gpus = 0
# rule = "sampler-epoch-not-set"
# facts = ["set_epoch", "DistributedSampler"]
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
data = TensorDataset(torch.arange(16), torch.randn(16, 4))

def one_epoch(model, optimizer, batches):
    order = []
    for ids, x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        order += ids.tolist()
    return order

def main():
    dist.init_process_group("gloo")
    train_loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data))
    model = DDP(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    orders = [one_epoch(model, optimizer, train_loader) for _ in range(2)]
    torch.save(orders, f"orders{dist.get_rank()}.pt")
    del model  # if it outlives the group, gloo can deadlock
    dist.destroy_process_group()

# %% train
notebook_launcher(main, num_processes=2, use_port=port)

# %% check
first, second = torch.load("orders0.pt"), torch.load("orders1.pt")
assert first[0] != first[1] and sorted(first[1] + second[1]) == list(range(16))
