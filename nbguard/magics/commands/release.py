"""Free the GPU memory that the last error's traceback pins."""

import contextlib
import gc
import sys
import traceback

from IPython.core.interactiveshell import InteractiveShell

from nbguard.magics.arguments import OneLineParser
from nbguard.report.sizes import in_units

PARSER = OneLineParser("%nbguard release", "")


def run(shell: InteractiveShell, line: str) -> None:
    PARSER.parse_line(line)
    before = _allocated()
    had_error = _empty_last_traceback()
    gc.collect()
    opening = "Released the last traceback." if had_error else "There is no traceback to release."
    if before is None:
        print(opening)
        return
    with contextlib.suppress(RuntimeError):  # after a device-side assert, CUDA refuses even this
        sys.modules["torch"].cuda.empty_cache()
    after = _allocated() or 0
    print(f"{opening} Freed {in_units(before - after)} of GPU memory; your variables still hold {in_units(after)}.")


def _allocated() -> int | None:
    """None unless CUDA is in use, which asking must not change."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    return sum(int(torch.cuda.memory_allocated(index)) for index in range(torch.cuda.device_count()))


def _empty_last_traceback() -> bool:
    """The shell and its front end keep the error in several places, so it stays, and its frames are emptied."""
    pending, seen = [getattr(sys, "last_value", None)], set()
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            traceback.clear_frames(error.__traceback__)
            for frame, _ in traceback.walk_tb(error.__traceback__):
                len(frame.f_locals)  # before Python 3.13 this is a copy, which is emptied only when it is read
            if error.__traceback__ is not None:
                error.__traceback__.tb_next = None  # an emptied frame still holds its function's closure
            pending += [error.__cause__, error.__context__]
    return bool(seen)
