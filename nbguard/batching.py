"""The arithmetic of batches: how a loader cuts rows into them, and how DataParallel cuts them among GPUs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby


def chunk(rows: int, gpus: int) -> tuple[int, ...]:
    """The rows on each replica, as `Tensor.chunk` splits them: 65 on 4 is 17, 17, 17, 14, and 9 on 4 is 3, 3, 3."""
    if rows <= 0:
        return ()
    size = -(-rows // gpus)
    whole, rest = divmod(rows, size)
    return (size,) * whole + ((rest,) if rest else ())


def splits_evenly(rows: int, gpus: int) -> bool:
    """Whether every replica that gets rows gets the same number."""
    return len(set(chunk(rows, gpus))) <= 1


def evened(rows: int, gpus: int) -> int:
    """The most rows, up to `rows`, that give every GPU the same share; 0 if that share would be a single row.

    A row alone on its GPU has no other row to be contrasted with or normalised against.
    """
    share = rows // gpus
    return share * gpus if share > 1 else 0


def rows_per_rank(rows: int, ranks: int, drop_last: bool = False) -> int:
    """What DistributedSampler gives each rank. It repeats rows to make the shares equal, or with `drop_last` cuts."""
    return rows // ranks if drop_last else -(-rows // ranks)


@dataclass(frozen=True)
class Epoch:
    """The sizes of one pass's batches, in order, as runs of (size, how many)."""

    runs: tuple[tuple[int, int], ...]

    @classmethod
    def regular(cls, rows: int, batch: int, drop_last: bool = False) -> "Epoch":
        whole, rest = divmod(rows, batch)
        runs = [(batch, whole), (rest, 0 if drop_last else 1)]
        return cls(tuple(run for run in runs if all(run)))

    @classmethod
    def of(cls, sizes: Iterable[int]) -> "Epoch":
        return cls(tuple((size, sum(1 for _ in run)) for size, run in groupby(sizes)))

    @property
    def batches(self) -> int:
        return sum(count for _, count in self.runs)

    @property
    def rows(self) -> int:
        return sum(size * count for size, count in self.runs)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes that occur, in the order of their first appearance."""
        return tuple(dict.fromkeys(size for size, _ in self.runs))

    def starts(self) -> Iterator[tuple[int, int]]:
        """Each run's first batch, as (its number counted from 1, its size)."""
        number = 1
        for size, count in self.runs:
            yield number, size
            number += count

    def number_of(self, size: int) -> int | None:
        """Which batch, counted from 1, is the first of this size."""
        return next((number for number, found in self.starts() if found == size), None)

    def is_even(self, gpus: int) -> bool:
        return all(splits_evenly(size, gpus) for size in self.sizes)
