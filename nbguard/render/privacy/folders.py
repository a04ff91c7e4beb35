"""Home folders carry their owners' names."""

import contextlib
import re
from pathlib import Path

# A pasted log comes from another machine, so this machine's home is not the only one.
_ANYONES = (
    r"(?:/mnt/[a-z])?/(?:home\d*|Users)/[\w.@-]+",
    r"[A-Za-z]:(?:\\+|/)Users(?:\\+|/)(?:[\w.@ -]{1,40}(?=[\\/])|[\w.@-]+)",
)


def without_home_folders(text: str) -> str:
    """Each is written as ~."""
    homes = list(_ANYONES)
    with contextlib.suppress(RuntimeError):  # a container's user may have none
        if (own := Path.home()) != own.parent:
            homes.insert(0, re.escape(str(own)))
    return re.sub(rf"(?<![\w.-])(?:{'|'.join(homes)})(?![\w-]|\.\w)", "~", text)
