"""The time that one diagnosis may spend in datasets' own code."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbguard.scene.patience import OutOfTime, abandoning_when
from nbguard.settings import settings

_SPARE_SHARE = 0.2


@dataclass
class Search:
    """What the scans of one diagnosis share: the time that is left, and the rows that were already paid for."""

    seconds_left: float = field(default_factory=lambda: settings.search_seconds * (1 - _SPARE_SHARE))
    records: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def spare(self) -> "Search":
        """The part of the budget that scans leave alone, so that a patch can still be tried on a few rows."""
        return Search(settings.search_seconds * _SPARE_SHARE)

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Run a block on the budget, and abandon it if the budget ends first."""
        started = time.monotonic()
        try:
            with abandoning_when(lambda _: time.monotonic() - started >= self.seconds_left):
                yield
        except OutOfTime:
            self.seconds_left = 0.0
        finally:
            self.seconds_left -= time.monotonic() - started


_current: ContextVar[Search | None] = ContextVar("search", default=None)


def current_search() -> Search:
    """The search in progress. Outside `one_search`, each caller gets a budget of its own."""
    return _current.get() or Search()


@contextlib.contextmanager
def one_search() -> Iterator[Search]:
    """Let all scans in this block share one budget: that of the block around it, or else a new one."""
    shared = current_search()
    token = _current.set(shared)
    try:
        yield shared
    finally:
        _current.reset(token)
