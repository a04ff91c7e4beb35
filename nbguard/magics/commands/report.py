"""The last report as Markdown."""

from IPython.core.interactiveshell import InteractiveShell

from nbguard.magics.arguments import OneLineParser
from nbguard.magics.commands import required_report

PARSER = OneLineParser("%nbguard report", "")


def run(shell: InteractiveShell, line: str) -> None:
    from nbguard.render.markdown import as_markdown

    PARSER.parse_line(line)
    print(as_markdown(required_report()))
