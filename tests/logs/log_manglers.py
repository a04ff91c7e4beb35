"""The ways in which a traceback is damaged between a terminal and a bug report. Each takes a text and returns one."""

import html
import json
import re
import textwrap

BAR = "\r 50%|█████     | 3906/7814 [1:02:03<1:02:05,  1.05it/s]"


def each_line(change):
    return lambda text: "\n".join(map(change, text.split("\n")))


def bar_inside_message(text):
    cut = text.rindex(": ") + 9
    return text[:cut] + BAR + text[cut:]


def two_ranks_at_once(text):
    return "\n".join(f"[rank{rank}]: {line}" for line in text.split("\n") for rank in (1, 0))


def as_markdown_shows_it(text):
    return re.sub(r"<\w+>|[_*`]", "", text)


def cut_at_the_edge(text):
    return "\n".join(line[start : start + 60] for line in text.split("\n") for start in range(0, len(line), 60))


UNKNOWN_FAILURE = """Traceback (most recent call last):
  File "prepare.py", line 3, in <module>
    config = open("config.yaml")
FileNotFoundError: [Errno 2] No such file or directory: 'config.yaml'
"""

MANGLERS = {
    "intact": lambda text: text,
    "colours": each_line(lambda line: re.sub(r"\w+", "\x1b[0;31m\\g<0>\x1b[0m", line)),
    "colours_without_escape": each_line(lambda line: f"[38;5;28;01m{line}[39;00m"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bar_over_first_line": lambda text: text.replace(
        "call last):", "call last):████▉| 3906/7814 [1:02:03<00:00, 1.05it/s]"
    ),
    "bar_inside_message": bar_inside_message,
    "no_indentation": each_line(str.strip),
    "no_break_spaces": lambda text: text.replace(" ", "\xa0"),
    "markdown": as_markdown_shows_it,
    "markdown_escapes": lambda text: re.sub(r"[_*\[\]<>]", r"\\\g<0>", text),
    "one_line": lambda text: " ".join(text.split()),
    "word_wrapped": each_line(lambda line: textwrap.fill(line, 150, break_long_words=False, break_on_hyphens=False)),
    "cut_at_the_edge": cut_at_the_edge,
    "two_ranks": two_ranks_at_once,
    "slurm": each_line(lambda line: f"3: {line}"),
    "timestamps": each_line(lambda line: f"2024-05-01T12:00:00.123Z {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "html": lambda text: html.escape(text).replace("\n", "<br>"),
    "json": json.dumps,
    "curly_quotes": lambda text: re.sub(r'"([^"\n]*)"', r"“\1”", text),
    "prose": lambda text: f"Hi all, it ran for an hour and then:\n```python\n{text}```\nAny ideas? Thanks!",
    "several_tracebacks": lambda text: f"{UNKNOWN_FAILURE}{text}\n{text}{UNKNOWN_FAILURE}",
}
