"""How one epoch falls on the GPUs, under DataParallel or under DistributedSampler."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from nbguard.batching import Epoch, chunk, rows_per_rank

Scheme = Literal["DataParallel", "DistributedSampler"]
SCHEMES: tuple[Scheme, ...] = ("DataParallel", "DistributedSampler")
MOST_GPUS = 1024
_MOST_CANDIDATES = 2000


@dataclass(frozen=True)
class Split:
    rows: int
    batch: int  # what one loader yields: the whole batch under DataParallel, one rank's under DistributedSampler
    gpus: int
    drop_last: bool = False
    scheme: Scheme = "DataParallel"
    sampler_drops_last: bool = False  # DistributedSampler's own `drop_last`, which is not the loader's

    @property
    def is_distributed(self) -> bool:
        return self.scheme == "DistributedSampler"

    @property
    def loader_rows(self) -> int:
        return rows_per_rank(self.rows, self.gpus, self.sampler_drops_last) if self.is_distributed else self.rows

    @property
    def epoch(self) -> Epoch:
        """The batches of one loader."""
        return Epoch.regular(self.loader_rows, self.batch, self.drop_last)

    @property
    def dropped_batch(self) -> int:
        """The size of the batch that the loader's `drop_last` takes away, or 0."""
        return self.loader_rows - self.epoch.rows

    @property
    def unused_rows(self) -> int:
        return max(self.rows - self._rows_served, 0)

    @property
    def repeated_rows(self) -> int:
        """DistributedSampler's padding, which is the last row of each of the last ranks."""
        return max(self._rows_served - self.rows, 0)

    @property
    def _rows_served(self) -> int:
        return self.epoch.rows * (self.gpus if self.is_distributed else 1)

    def shares(self, size: int) -> tuple[int, ...]:
        """The rows on each GPU that gets any, for a batch of this size. The others are idle."""
        return (size,) * self.gpus if self.is_distributed else chunk(size, self.gpus)

    def is_uneven(self, size: int) -> bool:
        shares = self.shares(size)
        return shares[0] != shares[-1]

    def idle_gpus(self, size: int) -> int:
        return self.gpus - len(self.shares(size))

    def has_lone_row(self, size: int) -> bool:
        """Whether some GPU gets a single row, although the batch size asks for more."""
        return self.shares(size)[-1] == 1 < self.shares(self.batch)[0]

    @property
    def works(self) -> bool:
        """No batch is uneven or leaves a row alone, and only a last, short one may leave a GPU idle."""
        sizes = self.epoch.sizes
        is_sound = not any(self.is_uneven(size) or self.has_lone_row(size) for size in sizes)
        return bool(sizes) and is_sound and not self.idle_gpus(sizes[0])

    def nearest_that_work(self) -> tuple["Split", ...]:
        """The same epoch with the nearest smaller and larger batch size that works, within a factor of four."""
        stride = 1 if self.is_distributed else self.gpus
        batch = min(self.batch, self.loader_rows + 1)
        smaller = range((batch - 1) // stride * stride, max(batch // 4, 2 * stride) - 1, -stride)
        larger = range((batch // stride + 1) * stride, min(4 * max(batch, stride), self.loader_rows) + 1, stride)
        found = (self._first_that_works(sizes[:_MOST_CANDIDATES]) for sizes in (smaller, larger))
        return tuple(filter(None, found))

    def _first_that_works(self, batch_sizes: Iterable[int]) -> "Split | None":
        return next((split for size in batch_sizes if (split := replace(self, batch=size)).works), None)
