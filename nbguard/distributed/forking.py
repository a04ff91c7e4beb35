"""Keep forked ranks from running until the last of them is forked.

When a rank connects, a thread of the launcher's store looks up its host name. A rank that is forked in that moment
inherits the C library's resolver locked, and hangs for ever in `init_process_group`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_pipes: list[tuple[int, int]] = []


@contextmanager
def held_forks() -> Iterator[None]:
    """A process that is forked in this block goes on when the block ends."""
    _pipes.append(pipe := os.pipe())
    try:
        yield
    finally:
        if pipe in _pipes:  # not so in a child that leaves the block
            _pipes.remove(pipe)
            os.close(pipe[0])
            os.close(pipe[1])


def _wait_for_the_rest() -> None:
    pipes, _pipes[:] = _pipes[:], []
    for _, writing in pipes:
        os.close(writing)
    for reading, _ in pipes:
        os.read(reading, 1)  # returns once the parent has closed its end
        os.close(reading)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_wait_for_the_rest)
