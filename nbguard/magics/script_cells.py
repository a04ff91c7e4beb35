"""Turn a script's patches into next cells: the command with more flags, or an edited copy of the script to run."""

import ast
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nbguard.magics.shell_words import ScriptCall, unquoted
from nbguard.report import Patch, Report
from nbguard.report.wording import code
from nbguard.scene.cell_syntax import header_length
from nbguard.scripts.flags import is_flags

_CHANGES_FOLDER = re.compile(r"^\s*%?cd\s|\bchdir\(", re.MULTILINE)
_ENCODING_LINE = re.compile(r"\A((?:#.*\n)?[ \t]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass(frozen=True)
class Command:
    """The call of a script in a cell. Its words' positions count from `start`."""

    cell: str
    start: int
    call: ScriptCall

    def with_flags(self, flags: str) -> str:
        end = self.start + self.call.end
        return f"{self.cell[:end]} {flags}{self.cell[end:]}"

    def with_script(self, word: str) -> str:
        start, end = (self.start + position for position in self.call.script.span())
        return f"{self.cell[:start]}{word}{self.cell[end:]}"


def escaped_lines(cell: str, escape: str) -> Iterator[re.Match[str]]:
    """What follows `!` or `%` on a cell's lines, with the lines that continue it."""
    return re.finditer(rf"^[ \t]*{escape}(?P<line>(?:\\\n|[^\n])*)", cell, re.MULTILINE)


def with_cells(report: Report, script: Path, command: Command) -> Report:
    findings = (
        replace(finding, patches=tuple(_as_cell(patch, script, command) for patch in finding.patches))
        for finding in report.findings
    )
    return replace(report, findings=tuple(findings))


def _as_cell(patch: Patch, script: Path, command: Command) -> Patch:
    if is_flags(patch):
        return replace(patch, code=command.with_flags(patch.code), original=command.cell)
    copy = _free_name(script)
    is_near = copy.is_relative_to(Path.cwd()) and not _CHANGES_FOLDER.search(command.cell)
    target = copy.relative_to(Path.cwd()) if is_near else copy
    typed = Path(unquoted(command.call.script))
    is_beside = copy.parent == script.parent
    word = typed.with_name(copy.name) if is_beside and typed.name == script.name else copy

    def cell(around: str, text: str) -> str:
        text = _ENCODING_LINE.sub(r"\1utf-8", text if is_beside else _finding_its_modules(text, script.parent))
        lines = around.split("\n")
        writing = f'pathlib.Path({str(target)!r}).write_text({_quoted(text)}, encoding="utf-8")'
        header = header_length(lines)
        return "\n".join([*lines[:header], "import pathlib", "", writing, "", *lines[header:]])

    return replace(
        patch,
        code=cell(command.with_script(shlex.quote(word.as_posix())), patch.code),
        original=cell(command.cell, patch.original),  # so that the report shows the edits, and not the whole script
        effect=f"{patch.effect} It writes and runs the edited copy {code(target)}; {code(script.name)} stays as it is.",
    )


def _free_name(script: Path) -> Path:
    """Beside the script, where its own modules and data are, unless that folder is read-only."""
    folder = script.parent if os.access(script.parent, os.W_OK) else Path.cwd()
    names = (folder / f"{script.stem}_fixed{number if number > 1 else ''}.py" for number in range(1, 10_000))
    return next(name for name in names if not os.path.lexists(name))


def _finding_its_modules(text: str, folder: Path) -> str:
    tree = ast.parse(text)
    body = tree.body[ast.get_docstring(tree) is not None :]
    first = next(node for node in body if getattr(node, "module", None) != "__future__")
    line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
    lines = text.split("\n")
    return "\n".join([*lines[:line], "import sys", f"sys.path.insert(0, {str(folder)!r})", *lines[line:]])


def _quoted(text: str) -> str:
    """A string literal that shows the script line by line, with as few escapes as may be."""
    for quotes in ("'''", '"""'):
        if quotes not in text and text.endswith("\n"):
            return f"r{quotes}{text}{quotes}"
    return "'''" + text.replace("\\", "\\\\").replace("'", "\\'") + "'''"
