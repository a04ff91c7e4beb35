"""The last report as Markdown. Without --full it leaves out home folders, secrets and the text of your data."""

from IPython.core.interactiveshell import InteractiveShell

from nbguard.magics.arguments import OneLineParser
from nbguard.magics.commands import required_report

PARSER = OneLineParser("%nbguard report", "[--full]")
PARSER.add_argument("--full", action="store_true")


def run(shell: InteractiveShell, line: str) -> None:
    from nbguard.render.markdown import as_markdown

    is_full = PARSER.parse_line(line).full
    print(as_markdown(required_report(), is_full=is_full))
