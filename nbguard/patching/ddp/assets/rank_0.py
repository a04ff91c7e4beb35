"""Work that only rank 0 does, such as writing a file."""

import io
import os
import threading
import traceback

import torch
import torch.distributed as dist

from .exchange import alone
from .pickling import as_bytes, load
from .run_state import RANK, run


def on_rank_0(function):
    """`on_rank_0(torch.save)(…)` runs once, and every rank gets its result or its error."""

    def call(*args, **kwargs):
        if not ranks_meet():  # another rank may still be looking at the file
            return function(*args, **kwargs)
        outcome = [None, None]
        if RANK == 0:
            try:
                with alone():
                    result = function(*args, **kwargs)
            except Exception as error:
                outcome[1] = error
            else:
                outcome[0] = as_bytes(result)
        error = outcome[1]
        dist.broadcast_object_list(outcome, 0)
        if outcome[1] is not None:
            raise outcome[1] if error is None else error
        return load(io.BytesIO(outcome[0]))

    return call


def only_rank_0(make):
    """For a file to write to, or a tracker. The other ranks get a stand-in that does nothing."""
    return Nothing() if ranks_meet() and RANK else make


def after_rank_0(read):
    """For a file that rank 0 may have been writing."""
    ranks_meet()
    return read


def ranks_meet():
    """Wait for the other ranks, unless this is work that they do not all do, such as loading a row."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    is_worker = os.getpid() != run.process or threading.current_thread() is not threading.main_thread()
    if run.is_alone or is_worker or "torch.utils.data._utils.fetch" in modules:
        return False
    dist.all_reduce(torch.zeros(1, device="cpu"))
    return True


class Nothing:
    def __call__(self, *args, **kwargs):
        return self

    def __getattr__(self, name):
        return self

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False
