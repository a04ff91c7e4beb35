"""Count how often a guarded step makes Python wait for a GPU, over and above the plain step.

On real GPUs the waits are counted by `torch.cuda.set_sync_debug_mode`. On virtual ones they are the calls that read a
GPU tensor's value. Run: python benchmarks/synchronisations.py
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, TensorDataset

import nbguard

WARM_UP, STEPS = 12, 20
READS = (
    "item",
    "tolist",
    "cpu",
    "numpy",
    "nonzero",
    "equal",
    "unique",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
)


class Reads(TorchFunctionMode):
    def __init__(self, seen: list[Any]) -> None:
        super().__init__()
        self.seen = seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in READS and args[0].is_cuda:
            self.seen.append(func)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def counting() -> Iterator[list[Any]]:
    if "virtual" in torch.cuda.get_device_name().lower():
        with Reads([]) as reads:
            yield reads.seen
        return
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield seen
        finally:
            torch.cuda.set_sync_debug_mode("default")


def waits_per_step(tables: int) -> float:
    model = nn.ModuleList(nn.Embedding(10, 4) for _ in range(tables)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rows = 4 * (WARM_UP + STEPS)
    loader = DataLoader(TensorDataset(torch.randint(10, (rows,)), torch.randint(4, (rows,))), 4)
    with counting() as seen:
        for step, (ids, labels) in enumerate(loader):
            if step == WARM_UP:
                seen.clear()
            optimizer.zero_grad()
            nn.functional.cross_entropy(sum([table(ids.cuda()) for table in model]), labels.cuda()).backward()
            optimizer.step()
        return len(seen) / STEPS


def added_per_step(tables: int) -> float:
    with nbguard.guard(panel=False):
        guarded = waits_per_step(tables)
    return guarded - waits_per_step(tables)


if __name__ == "__main__":
    with contextlib.nullcontext() if torch.cuda.is_available() else nbguard.virtual_gpus(1):
        for count in (1, 4, 40):
            print(f"{torch.cuda.get_device_name()}, {count} embedding tables: {added_per_step(count):g} added per step")
