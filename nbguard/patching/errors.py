"""How a patch gives up."""

from collections.abc import Callable

from nbguard.report import Patch


class CannotPatch(Exception):
    """The user's code has a shape for which this patch cannot be written soundly, or the patch failed its check."""


def attempts(*makers: Callable[[], Patch | None]) -> tuple[Patch, ...]:
    """The patches, in order, of those makers that succeed."""
    patches = []
    for make in makers:
        try:
            patches.append(make())
        except CannotPatch:
            continue
    return tuple({patch.code: patch for patch in patches if patch}.values())


def first_of(*makers: Callable[[], Patch | None]) -> Patch | None:
    """The patch of the first maker that succeeds."""
    return next((patch for make in makers for patch in attempts(make)), None)
