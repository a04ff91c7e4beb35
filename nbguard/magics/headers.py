"""Cell magics that wrap a cell, such as `%%guard`.

A magic that runs its body itself would report success for a failed cell, and would break `%debug`, `await` and
Run All. So an input transformer takes the magic's line out of the way, and the cell runs as any other.
"""

import argparse
import shlex
from typing import NoReturn

from IPython.core.error import UsageError

from nbguard.scene.cell_syntax import header_length


class OneLineParser(argparse.ArgumentParser):
    """Reports a wrong argument as IPython's one-line usage error."""

    def __init__(self, prog: str, usage: str) -> None:
        super().__init__(prog=prog, usage=usage, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(" ".join(f"{message}. Usage: {self.prog} {self.usage}".split()))

    def parse_line(self, line: str) -> argparse.Namespace:
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            self.error(str(error))
        return self.parse_args(words)


def _guard_parser() -> OneLineParser:
    parser = OneLineParser("%%guard", "[--keep-going] [--no-panel]")
    parser.add_argument("--keep-going", action="store_true")
    parser.add_argument("--no-panel", action="store_true")
    return parser


PARSERS = {"guard": _guard_parser()}


def _read_header(line: str) -> tuple[str, argparse.Namespace] | None:
    name, *arguments = line.split(maxsplit=1) or [""]
    parser = PARSERS.get(name[2:]) if name.startswith("%%") else None
    try:
        return (name[2:], parser.parse_line("".join(arguments))) if parser else None
    except UsageError:
        return None  # the line stays, and the magic itself reports the mistake


def hide_headers(lines: list[str]) -> list[str]:
    """Comment out the wrapping magics' lines, which keeps line numbers; delete them if another cell magic follows."""
    ours = 0
    while ours < header_length(lines) and (_read_header(lines[ours]) or not lines[ours].strip()):
        ours += 1
    if ours < header_length(lines):
        return lines[ours:]
    return [f"# {line}" for line in lines[:ours]] + lines[ours:]
