"""What the user deletes is freed at once, as it is without nbguard, and not at some later garbage collection."""

import pytest

from tests.harness import in_own_kernel

SETUP = """
import gc, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

gc.disable()
net = nn.Sequential(nn.Linear(8, 1024), nn.Tanh(), nn.Linear(1024, 1)).cuda()
loader = DataLoader(TensorDataset(torch.randn(512, 8), torch.randn(512, 1)), batch_size=256)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
optimizer.step()
ballast = [torch.zeros(500_000, device="cuda")]
"""
TRAIN = """
for x, y in loader:
    optimizer.zero_grad()
    (net(x.cuda()) - y.cuda() + ballast[0][0]).square().mean().backward()
    optimizer.step()
"""
CHECK = """
import nbguard
assert nbguard.check(net, DataLoader(TensorDataset(torch.randn(8, 8).double(), torch.ones(8)), 4)).findings
"""
CELLS = {
    "out of memory": ("for _ in range(100):\n    ballast.append(net(loader.dataset.tensors[0].cuda()))", True),
    "another failure": (TRAIN.replace("x.cuda()", "x[:, :4].cuda()"), True),
    "a guarded run": ("%%guard" + TRAIN, False),
    "a guarded failure": ("%%guard" + TRAIN.replace("x.cuda()", "x[:, :4].cuda()"), True),
    "a check": (CHECK, False),
}


@pytest.mark.parametrize("name", CELLS)
@in_own_kernel(gpus=0)
def test_deleted_tensors_leave_the_gpu_at_once(session, name):
    cell, fails = CELLS[name]
    session.must("%nbguard gpus 1 --memory 16MB")
    session.must(SETUP)
    assert (session.run(cell) is not None) == fails
    session.must("ballast = []" if fails else "del ballast, net, optimizer")
    held = session["torch.cuda.memory_allocated()"]
    session.must("gc.collect()")
    assert session["torch.cuda.memory_allocated()"] == held
