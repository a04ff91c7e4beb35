"""The end of the script: save what has changed, for the notebook."""

import contextlib
import functools
import gc
import os
import types
import zlib
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from .batch_shares import require_equal_weights
from .pickling import Pickler, save
from .run_state import FOLDER, RANK, run, wrappers
from .states import TRAINED, contents, random_state, state_of


def finish(variables, names=(), states=()):
    """Save, for the notebook, these variables and all that has changed in the objects that it sent."""
    require_equal_weights()
    if run.library != "transformers" and not run.calls:
        print("Nothing was shared out: no model got a tensor with a row for each rank, so each rank did all the work.")
    if RANK == 0:
        states = {name: state_of(variables[name]) for name in states}
        models = [variables[name].model for name in states if "trainer_state" in states[name]]
        covered = {id(part) for model in models for part in (*model.modules(), *model.parameters())}
        known = {id(thing): index for index, thing in enumerate(run.objects) if id(thing) not in covered}
        changed = {name: value for name, value in run.sent.items() if checksum(value) != run.checksums[name]}
        objects = [thing for thing in run.objects if isinstance(thing, TRAINED)] + list(changed.values())
        values = {name: value for name, value in changed.items() if id(value) not in known}
        for name in names:
            with contextlib.suppress(KeyError, AttributeError):  # this run has not set it
                first, *rest = name.split(".")
                value = functools.reduce(getattr, rest, variables[first])
                if name not in run.sent or value is not run.sent[name]:
                    values[name] = value
        result = {
            "variables": {name: attempt(value, known) for name, value in values.items()},
            "objects": {known[id(thing)]: contents(thing) for thing in objects if id(thing) in known},
            "states": states,
            "random": random_state(),
        }
        for inside in result["objects"].values():
            if isinstance(inside, dict) and attempt(inside, known) is NotImplemented:
                for key in [key for key, value in inside.items() if attempt(value, known) is NotImplemented]:
                    print(f"`{key}`, in one of the notebook's objects, cannot be saved and does not come back.")
                    del inside[key]
        save(result, FOLDER / "result.pt", known)
    dist.barrier()
    wrappers.clear()
    gc.collect()
    dist.destroy_process_group()


def attempt(value, known):
    """The value, or NotImplemented if it cannot be saved."""
    try:
        with Path(os.devnull).open("wb") as nowhere:
            pickler = Pickler(nowhere)
            pickler.known, pickler.skips_tensors = known, True
            pickler.dump(value)
    except Exception:
        return NotImplemented
    return value


def checksum(value):
    """It shows whether the script has changed a variable. Models always go back, and datasets never do."""
    if isinstance(value, (*TRAINED, Dataset, DataLoader)):
        return None
    known = {id(thing): index for index, thing in enumerate(run.objects) if thing is not value}
    if attempt(value, known) is NotImplemented:
        return NotImplemented
    total = [0]
    pickler = Pickler(types.SimpleNamespace(write=lambda data: total.append(zlib.crc32(data, total.pop()))), 5)
    pickler.known = known
    pickler.dump(value)
    return total[0]
