"""What one process of a distributed run tells the others about itself, as plain data."""

from dataclasses import dataclass
from typing import Literal

from nbguard.report.status import NamedShapes

MOST_COLLECTIVES = 8  # the latest ones that a rank tells of

# "lost" is a process that ended with no Python error; only others can say that of a rank.
Phase = Literal["running", "finished", "failed", "lost"]


@dataclass(frozen=True)
class Place:
    """A line of the user's code, as a frame names it."""

    filename: str
    line: int
    function: str


@dataclass(frozen=True)
class Collective:
    """A call such as `all_reduce` on the default group. Those that torch makes for itself are only counted."""

    name: str
    number: int  # among all of the group's collectives, from 1; each rank's nth meets the others' nth
    ordinal: int  # among those that are described
    place: Place | None
    shape: tuple[int, ...] | None = None  # of the tensor that this rank gives
    dtype: str = ""
    sizes: tuple[int, ...] = ()  # in bytes, of the buffers on which the ranks must agree

    def clashes_with(self, other: "Collective") -> bool:
        is_same_call = (self.name, self.number, self.ordinal) == (other.name, other.number, other.ordinal)
        return is_same_call and self.sizes != other.sizes


@dataclass(frozen=True)
class Loop:
    """A place that reads a DataLoader, and how far it has got."""

    key: int  # the same on every rank
    place: Place | None
    passes: int = 0  # that were begun
    batches: int = 0  # of the latest pass
    is_open: bool = True
    length: int | None = None  # of a whole pass, once it is known
    trains: bool = False  # whether DistributedDataParallel averaged gradients over its batches
    fingerprint: int | None = None  # of its very first batch


@dataclass(frozen=True)
class Failure:
    error: str
    order: int  # among the run's failures, from 1
    is_echo: bool  # it only says that another rank has gone
    is_diagnosed: bool = False


@dataclass(frozen=True, kw_only=True)
class RankState:
    rank: int
    phase: Phase = "running"
    beat: int = 0  # rises for as long as the process lives
    still_seconds: float = 0.0  # since anything below last changed
    place: Place | None = None
    inside: str | None = None  # the call that it is in, if that is one which may wait for other ranks
    steps: int = 0  # finished optimizer steps
    backwards: int = 0  # begun backward passes through DistributedDataParallel
    backward_place: Place | None = None
    batch: NamedShapes = ()
    loops: tuple[Loop, ...] = ()  # the one read last comes last
    issued: int | None = None  # how many collectives it has begun; None where counts cannot be compared
    collectives: tuple[Collective, ...] = ()
    has_left: bool = False  # whether it has destroyed the process group
    failure: Failure | None = None
    exit_code: int | None = None

    @property
    def is_gone(self) -> bool:
        """Whether it has ended its part in the collectives of its own accord."""
        return self.phase == "finished" or (self.has_left and self.phase == "running")

    @property
    def has_own_failure(self) -> bool:
        return self.failure is not None and not self.failure.is_echo

    def collective(self, number: int) -> Collective | None:
        return next((found for found in self.collectives if found.number == number), None)

    def remembers(self, number: int) -> bool:
        """Whether it has begun this collective, and would still tell of it if it were one of the described."""
        is_recent = len(self.collectives) < MOST_COLLECTIVES or self.collectives[0].number <= number
        return is_recent and number <= (self.issued or 0)

    def loop(self, key: int) -> Loop | None:
        return next((found for found in self.loops if found.key == key), None)
