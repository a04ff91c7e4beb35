"""Lets slow work say how far it is, without knowing whether or how that is shown."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar

Advance = Callable[[int], None]  # told how many of the total are done
Meter = Callable[[str, int], AbstractContextManager[Advance]]

_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def progress(label: str, total: int) -> AbstractContextManager[Advance]:
    meter = _meter.get()
    return meter(label, total) if meter else contextlib.nullcontext(lambda done: None)


@contextlib.contextmanager
def shown_by(meter: Meter) -> Iterator[None]:
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
