"""The time that one diagnosis may spend in datasets' own code, and a way out of code that does not return."""

import contextlib
import ctypes
import signal
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbguard.settings import settings

_SPARE_SHARE = 0.2
_REPEAT_SECONDS = 0.05  # a bare `except` in the dataset may swallow the first alarm


class OutOfTime(BaseException):
    """Raised inside a dataset's code. It is no `Exception`, which a dataset that retries would catch."""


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
            with _time_limit(max(self.seconds_left, 1e-3)):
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


def _time_limit(seconds: float) -> contextlib.AbstractContextManager[None]:
    alarm_is_free = (
        hasattr(signal, "setitimer")
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGALRM) is not None
        and signal.getitimer(signal.ITIMER_REAL)[0] == 0
    )
    return _alarm(seconds) if alarm_is_free else _watchdog(seconds)


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """A signal also ends a sleep, or a wait on a socket or a lock."""
    is_armed = True

    def ring(*_: object) -> None:
        if is_armed:
            raise OutOfTime

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e6), _REPEAT_SECONDS)
        yield
    finally:
        is_armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    """Where the alarm is taken or missing. It ends Python code, but has to wait for a call into C."""
    reader, throw = ctypes.c_ulong(threading.get_ident()), ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(min(seconds, 1e6), throw, (reader, ctypes.py_object(OutOfTime)))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
