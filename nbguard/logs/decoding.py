"""Read a log's bytes as text, in whichever encoding a shell or an editor left it."""

import codecs
import os
import stat
from typing import BinaryIO

LARGEST_LOG = 200_000_000  # bytes of a file, or characters of a string

_SAMPLE = 65_536
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Archives and checkpoints, gzip, pickles, NumPy arrays, programs, pictures and PDF.
_SIGNATURES = (b"PK\3\4", b"\x1f\x8b", *(b"\x80" + bytes([v]) for v in range(2, 6)), b"\x93NUMPY", b"\x7fELF")
_SIGNATURES += (b"\x89PNG", b"\xff\xd8\xff", b"%PDF-")
_CONTROLS = frozenset(map(chr, range(1, 32))) - set("\a\b\t\n\v\f\r\x1b")


class UnreadableLog(ValueError):
    """The input is not a log that can be read. The message is one line, and follows the input's name."""


def require_size(size: int) -> None:
    if size > LARGEST_LOG:
        limit = f"{LARGEST_LOG // 10**6} MB"
        raise UnreadableLog(f"is over the limit of {limit}; give its end, as `tail -c 100000000` prints it")


def read_log(stream: BinaryIO) -> str:
    require_size(_known_size(stream))
    data = stream.read(LARGEST_LOG + 1)
    require_size(len(data))
    return decode(data)


def _known_size(stream: BinaryIO) -> int:
    try:
        status = os.fstat(stream.fileno())
    except (OSError, ValueError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def decode(data: bytes) -> str:
    encoding = _encoding(data[:_SAMPLE])
    if data.startswith(_SIGNATURES) or _is_binary(data, encoding):
        raise UnreadableLog("is a binary file, not a log")
    return data.decode(encoding, "replace")


def _encoding(sample: bytes) -> str:
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    # UTF-16 with no mark: in mostly English text, every other byte is zero.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if abs(even - odd) > len(sample) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        has_utf8 = any(ord(char) > 127 for char in sample.decode("utf-8", "ignore"))
        return "utf-8" if has_utf8 else "cp1252"
    return "utf-8"


def _is_binary(data: bytes, encoding: str) -> bool:
    """Zero bytes alone do not make it so: a log that was truncated while it was being written starts with many."""
    start = data.lstrip(b"\0") if encoding in ("utf-8", "cp1252") else data
    sample = start[:_SAMPLE].decode(encoding, "replace")
    text = sample.replace("\0", "")
    if not text:
        return bool(data) and "\0" in data[:_SAMPLE].decode(encoding, "replace")
    if encoding.startswith(("utf-16", "utf-32")) and sum(map(str.isascii, text)) < len(text) / 10:
        return True  # any bytes at all read as UTF-16, but not as a traceback
    return sum(char in _CONTROLS for char in text) > len(text) / 50
