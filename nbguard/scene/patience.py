"""A way out of the user's code when it does not return."""

import contextlib
import ctypes
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from nbguard.scene.notebook import is_library_file

INCIDENTAL_SECONDS = 2.0  # in all, for special methods such as `__len__` and `__str__`
DELIBERATE_SECONDS = 30.0  # in all, for trial passes, collators and the rest
_TICK_SECONDS = 0.2
_DELIBERATE = ("__call__", "__init__", "__getitem__", "__getitems__", "__iter__", "__next__")

IsOver = Callable[[FrameType | None], bool]  # given the frame that is running


class OutOfTime(BaseException):
    """Raised inside the user's code. It is no `Exception`, which code that retries would catch."""


class _Limits(threading.local):
    def __init__(self) -> None:
        self.stack: list[IsOver] = []


_limits = _Limits()


def limiting_users_code() -> contextlib.AbstractContextManager[None]:
    """Raises OutOfTime once the user's code has run for too long in the block. Other code is never interrupted."""
    base, left = sys._getframe(1), {True: INCIDENTAL_SECONDS, False: DELIBERATE_SECONDS}

    def is_over(frame: FrameType | None) -> bool:
        entered = None
        while frame is not None and frame is not base:
            code = frame.f_code
            if not is_library_file(code.co_filename) or code.co_name == "parallel_apply":  # it waits for replicas
                entered = code.co_name
            frame = frame.f_back
        if entered is None or frame is None:
            return False
        is_incidental = entered.startswith("__") and entered not in _DELIBERATE
        left[is_incidental] -= _TICK_SECONDS
        return left[is_incidental] <= 0

    return abandoning_when(is_over)


@contextlib.contextmanager
def abandoning_when(is_over: IsOver) -> Iterator[None]:
    """Ask a few times a second, and raise OutOfTime at a yes. Meanwhile the limits around this one stand still."""
    stack = _limits.stack
    with contextlib.ExitStack() as undo:
        if not stack:
            has_alarm = hasattr(signal, "setitimer") and signal.getsignal(signal.SIGALRM) is not None
            is_main = threading.current_thread() is threading.main_thread()
            ticking = _alarm if has_alarm and is_main else _watchdog
            undo.enter_context(ticking(lambda frame: any(limit(frame) for limit in stack[-1:])))
        stack.append(is_over)
        try:
            yield
        finally:
            stack.pop()


@contextlib.contextmanager
def _alarm(is_over: IsOver) -> Iterator[None]:
    """A signal also ends a sleep, or a wait on a socket or a lock. Someone else's alarm waits until the end."""

    def ring(_number: int, frame: FrameType | None) -> None:
        # It rings again, as a bare `except` may swallow it, but not while the user's objects are being put back.
        is_cleaning_up = isinstance(sys.exc_info()[1], OutOfTime) or (frame and frame.f_code.co_name == "__del__")
        if not is_cleaning_up and is_over(frame):
            raise OutOfTime

    started, (delay, interval) = time.monotonic(), signal.setitimer(signal.ITIMER_REAL, 0)
    previous = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if delay:
            signal.setitimer(signal.ITIMER_REAL, max(delay - (time.monotonic() - started), 1e-3), interval)


@contextlib.contextmanager
def _watchdog(is_over: IsOver) -> Iterator[None]:
    """Where there is no alarm. It ends Python code, but has to wait for a call into C."""
    watched, has_ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        while not has_ended.wait(_TICK_SECONDS):
            if is_over(sys._current_frames().get(watched)):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(watched), ctypes.py_object(OutOfTime))
                has_ended.wait(5 * _TICK_SECONDS)  # time to unwind

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
