"""Run the cell as a normal cell, and diagnose it if it fails."""

import argparse
import contextlib
from collections.abc import Iterator

from IPython.core.interactiveshell import InteractiveShell

from nbguard.magics.arguments import OneLineParser

PARSER = OneLineParser("%%guard", "[--keep-going] [--no-panel]")
PARSER.add_argument("--keep-going", action="store_true")
PARSER.add_argument("--no-panel", action="store_true")


@contextlib.contextmanager
def around(shell: InteractiveShell, options: argparse.Namespace) -> Iterator[None]:
    yield
