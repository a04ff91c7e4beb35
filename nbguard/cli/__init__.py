"""The `nbguard` command. Its commands and their flags are public."""

import argparse
import sys
from collections.abc import Sequence

from nbguard.cli import diagnose, run
from nbguard.cli.terminal import Refusal

REFUSED = 2  # as argparse and Python itself exit when they cannot start


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nbguard", description="Explain why PyTorch training failed, and offer a fix.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)
    modules = {"run": run, "diagnose": diagnose}
    for name, module in modules.items():
        summary = module.__doc__
        module.add_arguments(
            commands.add_parser(name, usage=module.USAGE, help=summary, description=summary, allow_abbrev=False)
        )
    options = parser.parse_args(arguments)
    try:
        status: int = modules[options.command].main(options)
    except Refusal as refusal:
        print(f"nbguard: {refusal}", file=sys.stderr)
        return REFUSED
    return status
