"""Changes to other people's objects that can all be taken back."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo = ExitStack()

    def set(self, owner: object, **attributes: object) -> None:
        """Replace or add attributes of a module or class."""
        for name, value in attributes.items():
            original = vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            self._undo.callback(_restore, owner, name, original)

    def default_environment(self, name: str, value: str) -> None:
        """Set an environment variable, unless the user has."""
        if name not in os.environ:
            os.environ[name] = value
            self._undo.callback(os.environ.pop, name, None)

    def enter(self, context: AbstractContextManager[object]) -> None:
        self._undo.enter_context(context)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.callback(action)

    def undo(self) -> None:
        self._undo.close()


def _restore(owner: object, name: str, original: object) -> None:
    if original is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, original)
