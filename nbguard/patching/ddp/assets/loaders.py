"""A DataLoader whose batches the ranks take turns to load."""

import sys

import torch
import torch.distributed as dist
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from .batch_shares import require_equal_weights
from .exchange import alone, from_rank
from .run_state import RANK, WORLD_SIZE, run
from .states import random_state, set_random_state


class DistributedLoader(DataLoader):
    """A DataLoader whose batches the ranks take turns to load. Each rank gets every batch, and no row is repeated."""

    batches_per_step = 1

    def __iter__(self):
        if self.batch_sampler is None or isinstance(self.dataset, IterableDataset) or run.is_alone:
            return super().__iter__()
        torch.empty((), dtype=torch.int64).random_(generator=self.generator)  # as a DataLoader does, before it shuffles
        return self.in_turns()

    def __len__(self):
        return super().__len__() if self.batches_per_step == 1 else len(self.batches())

    def __reduce__(self):
        return object.__new__, (DataLoader,), vars(self)

    def batches(self):
        if self.batches_per_step == 1:
            return self.batch_sampler
        return BatchSampler(self.sampler, self.batch_size * self.batches_per_step, self.drop_last)

    def in_turns(self):
        sampler = DistributedBatchSampler(self.batches())
        sampler.set_epoch()
        options = {name: getattr(self, name) for name in ("num_workers", "worker_init_fn", "prefetch_factor")}
        if self.num_workers and sys.platform == "linux":
            options["multiprocessing_context"] = "fork"  # a worker that is not forked would run the script again
        with alone():
            own = iter(DataLoader(self.dataset, batch_sampler=sampler, collate_fn=self.collate_fn, **options))
        for first in range(0, sampler.total, WORLD_SIZE):
            with alone():
                batch = next(own, None)
            for rank in range(min(WORLD_SIZE, sampler.total - first)):
                yield from_rank(rank, batch)
        require_equal_weights()


class DistributedBatchSampler:
    """This rank's turns among the batches that a loader's own sampler draws."""

    def __init__(self, batches):
        self.batches = batches

    def set_epoch(self):
        """Shuffle for the next pass. All ranks take rank 0's order."""
        drawn = [list(self.batches), random_state()]
        dist.broadcast_object_list(drawn, 0)
        self.own, self.total = drawn[0][RANK::WORLD_SIZE], len(drawn[0])
        set_random_state(drawn[1])

    def __iter__(self):
        return iter(self.own)

    def __len__(self):
        return len(self.own)
