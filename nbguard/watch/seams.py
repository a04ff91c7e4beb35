"""Wrap a few of torch's functions for a while."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.compiler import is_compiling

Function = Callable[..., Any]
_ABSENT = object()


class Seams(ExitStack):
    """Closing it puts every function back. A wrapper that someone kept hold of then does nothing of its own."""

    def __init__(self, is_paused: Callable[[], bool], namespace: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._is_paused, self._namespace, self._is_open = is_paused, namespace, True
        self.callback(setattr, self, "_is_open", False)

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """Calls of `owner.name` become `around(original, *args, **kwargs)`."""
        original = getattr(owner, name)
        own = vars(owner).get(name, _ABSENT)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            try:
                if not self._is_open or self._is_paused():
                    return original(*args, **kwargs)
                return around(original, *args, **kwargs)
            except BaseException as error:
                _hide_own_frames(error)
                raise

        def restore() -> None:
            if vars(owner).get(name) is wrapper:  # otherwise someone has wrapped it in turn, and needs it
                delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)
            self._rename(wrapper, original)

        setattr(owner, name, wrapper)
        self._rename(original, wrapper)
        self.callback(restore)

    def _rename(self, old: Function, new: Function) -> None:
        """Follow `from torch.nn.functional import cross_entropy`."""
        for name, value in list((self._namespace or {}).items()):
            if value is old and self._namespace is not None:
                self._namespace[name] = new


def _hide_own_frames(error: BaseException) -> None:
    """The user's traceback should read as it does unwatched."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals.get("__package__") == __package__:
        entry = entry.tb_next
    error.__traceback__ = entry
