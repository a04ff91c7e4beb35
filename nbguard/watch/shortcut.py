"""Let the guard's wrapper take the place of torch's `Module.__call__`, which only hands a call on to `_call_impl`.

A layer then costs no more calls than it does unwatched. If it fails, its traceback gets the line that was skipped.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace, TracebackType
from typing import Any

from torch.nn import Module


@functools.lru_cache(maxsize=1)
def skipped_line(call: Callable[..., Any]) -> TracebackType | None:
    """The line on which `call` hands on. None if it must not be skipped: someone has replaced or changed it."""
    is_torchs = call is vars(Module).get("_wrapped_call_impl")
    if not is_torchs or sys.version_info < (3, 11):  # before that, a handler cannot edit a traceback
        return None
    if set(call.__code__.co_names) != {"_compiled_call_impl", "_call_impl"}:
        return None

    def note_caller() -> TracebackType:
        frame = sys._getframe(1)
        return TracebackType(None, frame, frame.f_lasti, frame.f_lineno)

    def visit() -> Iterator[TracebackType]:  # a generator's frame keeps none of its callers alive
        yield call(SimpleNamespace(_compiled_call_impl=None, _call_impl=note_caller))

    [line] = visit()
    return line


def put_back(line: TracebackType, error: BaseException) -> None:
    error.__traceback__ = TracebackType(error.__traceback__, line.tb_frame, line.tb_lasti, line.tb_lineno)
