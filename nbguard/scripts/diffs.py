"""An edited script as a unified diff that `patch -p1` and `git apply` take, byte for byte."""

import difflib
import io
import os
import re
import tokenize
from dataclasses import replace
from pathlib import Path

from nbguard.report import Report
from nbguard.scripts.flags import is_flags
from nbguard.scripts.script import Script

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def diff_folder(script: Script, started_in: Path) -> Path:
    """Where the diff applies: neither tool follows a link, or a path that leaves the current folder."""
    path = Path(script.path).resolve()
    return started_in if path.is_relative_to(started_in) else path.parent


def with_diffs(report: Report, script: Script, folder: Path) -> Report:
    name = Path(os.path.relpath(Path(script.path).resolve(), folder)).as_posix()
    findings = []
    for finding in report.findings:
        patches = (
            patch if is_flags(patch) else replace(patch, code=unified_diff(script, patch.code, name), original="")
            for patch in finding.patches
        )
        findings.append(replace(finding, patches=tuple(patches)))
    return replace(report, findings=tuple(findings))


def encoding_of(script: Script) -> str:
    """The encoding in which a diff matches the file. A byte order mark counts as part of the first line."""
    return tokenize.detect_encoding(io.BytesIO(script.content).readline)[0].removesuffix("-sig")


def unified_diff(script: Script, edited: str, name: str) -> str:
    stored = _LINE.findall(script.content.decode(encoding_of(script)))
    label = f"{name}\t" if " " in name else name  # both tools end a name at a tab
    lines = difflib.unified_diff(stored, _as_stored(stored, script.text, edited), f"a/{label}", f"b/{label}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _as_stored(stored: list[str], original: str, edited: str) -> list[str]:
    """The edited lines with the file's own line ends and byte order mark."""
    old, new = _LINE.findall(original), _LINE.findall(edited)
    mark = "\ufeff" if stored[0].startswith("\ufeff") else ""
    ending = "\r\n" if stored[0].endswith("\r\n") else "\n"
    kept = [stored[0].removeprefix(mark), *stored[1:]]
    lines: list[str] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        is_kept = tag == "equal" and len(kept) == len(old)
        lines += kept[start:end] if is_kept else [line.replace("\n", ending) for line in new[new_start:new_end]]
    return [mark + lines[0], *lines[1:]]
