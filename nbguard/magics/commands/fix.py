"""Put patch N (default 1) of the last report in a cell."""

from IPython.core.interactiveshell import InteractiveShell

from nbguard.magics.arguments import OneLineParser, positive
from nbguard.magics.commands import required_report
from nbguard.report.wording import counted

PARSER = OneLineParser("%nbguard fix", "[N]")
PARSER.add_argument("N", nargs="?", type=positive, default=1)


def run(shell: InteractiveShell, line: str) -> None:
    number = PARSER.parse_line(line).N
    patches = [patch for _, _, patch in required_report().numbered_patches()]
    if number > len(patches):
        PARSER.error(f"there is no patch {number}: the last report has {counted(len(patches), 'patch', 'patches')}")
    history = shell.history_manager
    typed = history.input_hist_raw[-1].strip() if history and history.input_hist_raw else ""
    # Replacing the cell is the one route that every front end has, but it must not erase other code.
    is_alone = typed.lstrip("%").startswith("nbguard") and "\n" not in typed
    shell.set_next_input(patches[number - 1].code, replace=is_alone)
