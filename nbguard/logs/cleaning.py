"""Undo what terminals, launchers, editors and web forms do to a traceback."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

# What is left in the text where a rank's lines begin, and where a progress bar stood.
RANK_MARK = re.compile(r"⟦rank (\d+)⟧")
PROGRESS_MARK = re.compile(r"⟦step (\d+)/(\d+)⟧")

_BLOCK = 65_536
_SIGNS_OF_FAILURE = ("rror", "ssert", "StopIteration", "raceback", "xception", "out of memory")

_JSON_SIGNS = ("\\u001b", '\\n  File \\"', "\\nTraceback", "):\\n")
_JSON_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|([nrt"\'\\/]))')
# A colour code, also where its escape character was spelt out or lost; and other terminal commands.
_COLOUR = re.compile(r"\[(?:\d{1,3}(?:;\d{1,3}){0,10})m")
_TERMINAL = re.compile(r"(?:\x1b|\ufffd|␛|←|\^\[|\\x1b|\\033|#033)(?:\[[\d;?]{0,40}[A-Za-z]|\][^\a\x1b\n]{0,300}\a?)")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|nbsp|#\d{1,5}|#x[0-9a-fA-F]{1,4});")
_MARKUP = re.compile(r"<(?:br ?/?|/?(?:p|div|pre))>")
_COLAB_LINK = re.compile(r"\[([^\[\]\n]{1,300})\]\(https?://localhost[^)\s]{0,40}\)")
_MARKDOWN_ESCAPE = re.compile(r"\\([_*\[\]<>()`#|-])")
_PLAIN = {"“": '"', "”": '"', "‘": "'", "’": "'", "−": "-", "│": " ", "❱": "-->"}  # noqa: RUF001
_PLAIN |= dict.fromkeys("\0`\ufeff\u200b\u00ad", "")

_BAR = re.compile(
    r"%\|[^|\n]{0,400}\| {0,8}(\d{1,12})/(\d{1,12})(?: \[[^\]\n]{0,200}\])?"  # tqdm's
    r"|\[ {0,8}(\d{1,12})/(\d{1,12}) [\d:]{5,12} <"  # Trainer's, in a notebook
)
_BAR_START = re.compile(r"(?:\r[^\r\n%]{0,40}?)?\d{1,3}\Z")
_RANK = re.compile(r"\[(?:rank|default)(\d{1,5})\]: ?")
_PREFIX = re.compile(
    r">[ >]{0,8}|E {2,8}"  # a quotation; pytest
    r"|\[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,20}Z?\]? ?"  # a time
    r"|[\d.]{1,10}s[ \t]\d{1,8}[ \t]|\(\w{1,40} pid=\d{1,8}\) "  # Kaggle; Ray
)
_SLURM_RANK = re.compile(r" {0,3}(\d{1,4}): ")


def cleaned(text: str) -> str:
    """The parts of a log that may hold a failure, with single spaces, and one newline between lines."""
    return "\n".join(filter(None, map(_clean_block, _blocks_near_failures(text))))


def _blocks_near_failures(text: str) -> Iterator[str]:
    """Most of a long log is progress. Its start, which names the command, and its end are always read."""
    spans = list(_spans(text))
    wanted = {0, len(spans) - 1}
    for index, (start, end) in enumerate(spans):
        block = text[start:end]
        if "\0" in block or any(sign in block for sign in _SIGNS_OF_FAILURE):
            wanted |= {index - 1, index, index + 1}
    return (text[start:end] for index, (start, end) in enumerate(spans) if index in wanted)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Blocks that end with a line or, failing that, with a word."""
    start = 0
    while start < len(text):
        end = start + _BLOCK
        if end < len(text):
            end = next((cut + 1 for gap in "\n\r " if (cut := text.rfind(gap, start + _BLOCK // 2, end)) >= 0), end)
        yield start, end
        start = end


def _clean_block(block: str) -> str:
    block = _without_bars(_without_markup(block.replace("\0", "")).replace("\r\n", "\n"))
    for char, plain in _PLAIN.items():
        block = block.replace(char, plain)
    lines = _RANK.sub(lambda prefix: f"\n{prefix[0]}", "\n".join(_unwrapped(block.splitlines()))).split("\n")
    return "\n".join(filter(None, (" ".join(line.split()) for line in _by_rank(lines))))


def _without_markup(block: str) -> str:
    if any(sign in block for sign in _JSON_SIGNS):  # a saved notebook, a JSON log, or the `repr` of a string
        block = _JSON_ESCAPE.sub(_unescaped, block)
    block = _COLOUR.sub("", _TERMINAL.sub("", block))
    block = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub("\n", block))
    return _MARKDOWN_ESCAPE.sub(_unless_in_path, _COLAB_LINK.sub(r"\1", block))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return "?" if 0xD800 <= int(escape[1], 16) <= 0xDFFF else chr(int(escape[1], 16))
    return {"n": "\n", "r": "\r", "t": " "}.get(escape[2], escape[2])


def _unless_in_path(escape: re.Match[str]) -> str:
    """`torch\\_utils.py` is a path on Windows, and `load\\_state\\_dict` is Markdown."""
    before = escape.string[max(0, escape.start() - 40) : escape.start()]
    return escape[0] if re.search(r"\\[A-Za-z][\w.-]*\Z|\b[A-Z]:\\[\w .\\-]*\Z", before) else escape[1]


def _without_bars(block: str) -> str:
    """A bar may be drawn into the middle of a line. It goes, and a mark of its position opens that line."""
    if "%|" not in block and " <" not in block:
        return block
    return "\n".join(_without_bar(line) if "/" in line else line for line in block.split("\n"))


def _without_bar(line: str) -> str:
    kept, position, mark = [], 0, ""
    for bar in _BAR.finditer(line):
        start = _BAR_START.search(line, max(position, bar.start() - 50), bar.start()) if bar[1] else None
        kept.append(line[position : start.start() if start else bar.start()])
        position, mark = bar.end(), f"⟦step {bar[1] or bar[3]}/{bar[2] or bar[4]}⟧\n"
    return mark + "".join(kept) + line[position:]


def _unwrapped(lines: list[str]) -> list[str]:
    """Join the lines that a terminal broke at its edge, in the middle of a word if need be."""
    widths = Counter(map(len, lines))
    width = max(widths, default=0)
    if width < 40 or widths[width] < 2:
        return lines
    return "".join(
        line if _is_cut(line, after, width) else f"{line}\n"
        for line, after in zip(lines, [*lines[1:], ""], strict=True)
    ).split("\n")


def _is_cut(line: str, following: str, width: int) -> bool:
    return len(line) == width and not following.startswith(("  ", "⟦")) and following[:20] != line[:20]


def _by_rank(lines: list[str]) -> Iterator[str]:
    """Take the prefixes off, and put each rank's lines together where several wrote at once."""
    pairs = (_split_prefix(line) for line in lines if line.strip())
    for is_ranked, run in groupby(pairs, key=lambda pair: pair[0] is not None):
        ranks: dict[str | None, list[str]] = {}
        for rank, line in run:
            ranks.setdefault(rank, []).append(line)
        for rank, own in ranks.items():
            yield from [f"⟦rank {rank}⟧", *own] if is_ranked else own


def _split_prefix(line: str) -> tuple[str | None, str]:
    if prefix := _PREFIX.match(line):
        line = line[prefix.end() :]
    rank = _RANK.match(line) or _SLURM_RANK.match(line)
    return (rank[1], line[rank.end() :]) if rank else (None, line)
