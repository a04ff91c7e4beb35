"""A script and its arguments, as they were when it started: the file may be edited during a long run."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Script:
    typed: str  # its path as the user gave it
    path: str  # absolute, as its frames name it
    arguments: tuple[str, ...]
    content: bytes = field(repr=False)

    @classmethod
    def read(cls, typed: str, arguments: Sequence[str] = ()) -> "Script":
        path = Path(typed).absolute()
        return cls(typed, str(path), tuple(arguments), path.read_bytes())

    @cached_property
    def text(self) -> str:
        """The source as Python reads it: decoded, with no byte order mark, and with newlines as line ends."""
        return importlib.util.decode_source(self.content)
