"""Find the scripts that a shell line, or a `%run` line, starts, and where each of their words stands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<redirection>(?:\d|&)?[<>]+&?\s*(?:"[^"]*"|'[^']*'|[^\s;&|()<>])*)
    | (?P<separator>[;&|()\n]+)
    | (?P<word>(?:\\[^\n]|"(?:\\.|[^"\\])*"|'[^']*'|\$\([^()]*\)|`[^`]*`|\{[^{}]*\}|[^\s;&|()<>\\])+)
    | \\\n""",
    re.VERBOSE,
)
_PREFIX = re.compile(r"\w+=.*|time|env|nohup|nice|do|then|else", re.DOTALL)
# In a line as typed, the interpreter may still be `{sys.executable}` or `$python`.
_PYTHON = re.compile(r"""["']?(?:(?:.*[\\/])?python[\d.]*(?:\.exe)?|\{.*\}|\$[\w.]+)["']?""")
_PYTHON_FLAG = re.compile(r"-[uBOEsSIbq]+|-[WX].+")
_RUN_FLAGS_WITH_VALUE = ("-N", "-b", "-D", "-l", "-s", "-T")


@dataclass(frozen=True)
class ScriptCall:
    script: re.Match[str]
    arguments: tuple[re.Match[str], ...]

    @property
    def end(self) -> int:
        """Where another argument can go."""
        return (self.script, *self.arguments)[-1].end()


def unquoted(word: re.Match[str]) -> str:
    return re.sub(r"""\\(?= )|["']""", "", word[0])


def python_calls(line: str) -> list[ScriptCall]:
    """Each `python script ARGS…` in a shell line; none in one with a here-document, whose words are not commands."""
    found = []
    for words in [] if "<<" in line else _commands(line):
        while words and _PREFIX.fullmatch(words[0][0]):
            words.pop(0)
        if not words or not _PYTHON.fullmatch(words.pop(0)[0]):
            continue
        while words and (_PYTHON_FLAG.fullmatch(words[0][0]) or words[0][0] in ("-W", "-X")):
            del words[: 2 if words[0][0] in ("-W", "-X") else 1]
        if words and not words[0][0].startswith("-"):
            found.append(ScriptCall(words[0], tuple(words[1:])))
    return found


def run_calls(line: str) -> list[ScriptCall]:
    """The script of `run [FLAGS] script ARGS…`."""
    words = next(_commands(line))[1:]
    while words and words[0][0].startswith("-"):
        del words[: 2 if words[0][0] in _RUN_FLAGS_WITH_VALUE else 1]
    return [ScriptCall(words[0], tuple(words[1:]))] if words else []


def _commands(line: str) -> Iterator[list[re.Match[str]]]:
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer(line):
        if token["word"]:
            words.append(token)
        elif token["separator"]:
            yield words
            words = []
    yield words
