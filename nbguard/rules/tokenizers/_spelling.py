"""Show tokens that cannot be seen."""

import unicodedata

from nbguard.report.wording import code


def escaped(token: object) -> str:
    """A token as ASCII-only Python source."""
    return ascii(token)[:60]


def described(token: object) -> str:
    """ "`'\\u200c'` (U+200C zero width non-joiner)"."""
    odd = next((char for char in token if not "!" <= char <= "~"), None) if isinstance(token, str) else None
    if odd is None:
        return code(escaped(token))
    return f"{code(escaped(token))} ({f'U+{ord(odd):04X} ' + unicodedata.name(odd, '').lower()}".rstrip() + ")"
