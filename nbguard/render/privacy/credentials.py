"""Tokens, keys and passwords: known by the name that they are given, by their look, or from the environment."""

import os
import re

HIDDEN = "<secret>"

_NAME = r"(?:token|secret|passw(?:or)?d|pwd|credentials?|auth|(?:api|access|private|secret)[_-]?key)"
_SHORTEST = 8  # of a value in the environment: `TOKENIZERS_PARALLELISM=false` hides nothing

# In each, the one group is the secret.
_NAMED = re.compile(
    "|".join(
        [
            # token="…" and environ["HF_TOKEN"] = "…", but not a tokenizer's pad_token="[PAD]"
            rf"""(?:{_NAME}|_KEY)["']?\]?(?:: *str)? *[=:,] *[rbf]?["'](?![\[<])(?P<quoted>[^"'\n`]+)""",
            r"""login\( *(?:key *= *)?["'](?P<argument>[^"'\n`]+)""",
            rf"""(?:--[\w-]{{0,30}}{_NAME}[= ]+|(?-i:(?:TOKEN|SECRET|PASSWORD|_KEY))=|\bBearer +)(?P<word>[^\s"'`]+)""",
            rf"""[?&][\w-]{{0,30}}(?:{_NAME}|key|sig|signature)=(?P<query>[^\s"'`&]+)""",
            r"""://(?P<account>[^\s/@"'`]{1,300})@""",
        ]
    ),
    re.IGNORECASE,
)
# A quote may have been cut short in the middle of one.
_ISSUED = re.compile(
    r"(?<![\w-])(?:(?:hf|gh[pousr])_(?:[A-Za-z0-9]{20,}|[A-Za-z0-9]+(?=…))|(?:sk-|xox[a-z]-|glpat-|AIza|eyJ)[\w.-]{16,}"
    r"|(?:github_pat|wandb_v\d|KGAT)_\w+|A[KS]IA[A-Z0-9]{16})"
)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{32,}")


def without_secrets(text: str) -> str:
    for value in sorted(_in_environment(), key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    text = _ISSUED.sub(HIDDEN, _NAMED.sub(_keeping_the_name, text))
    return _LONG_WORD.sub(lambda word: HIDDEN if _looks_random(word[0]) else word[0], text)


def _in_environment() -> list[str]:
    named = re.compile(rf"(?:{_NAME}|_key)(?![a-z])", re.IGNORECASE)
    return [value for name, value in os.environ.items() if len(value) >= _SHORTEST and named.search(name)]


def _keeping_the_name(match: re.Match[str]) -> str:
    start, end = match.span(match.lastgroup or 0)
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


def _looks_random(word: str) -> bool:
    """A long class name, such as `Wav2Vec2ForSequenceClassification`, has few digits."""
    return len(re.findall(r"\d+", word)) > 3
