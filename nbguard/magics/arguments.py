"""Parse a magic's arguments."""

import argparse
import shlex
from typing import NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from nbguard.report.wording import code


class OneLineParser(argparse.ArgumentParser):
    """Reports a wrong argument as IPython's one-line usage error."""

    def __init__(self, prog: str, usage: str) -> None:
        super().__init__(prog=prog, usage=usage, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(" ".join(f"{message}. Usage: {self.prog} {self.usage}".split()))

    def parse_line(self, line: str, *, keep_quotes: bool = False) -> argparse.Namespace:
        """`keep_quotes` is for arguments that are Python expressions, such as `loaders["train"]`."""
        try:
            words = shlex.split(line, comments=True, posix=not keep_quotes)
        except ValueError as error:
            self.error(str(error))
        return self.parse_args(words)

    def value_of(self, shell: InteractiveShell, expression: str) -> object:
        """The value of an argument that is a Python expression."""
        try:
            value = shell.ev(expression)
        except Exception as error:
            self.error(f"{code(expression)} gives {type(error).__name__}: {error}")
        if value is None:
            self.error(f"{code(expression)} is None")
        return value


def positive(text: str) -> int:
    """An argument type for counts."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
