"""Pickle variables on trial, to learn whether the script can be given them, and what it then needs."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from nbguard import trial
from nbguard.integrations.modules import hooks_of
from nbguard.live.kinds import is_a
from nbguard.live.objects import is_users, plain_function, vars_of
from nbguard.patching.ddp import helpers
from nbguard.patching.ddp.names import globals_of
from nbguard.patching.ddp.secrets import KNOWN_FORMS, is_secret
from nbguard.patching.ddp.training_cell import is_of_one_process
from nbguard.patching.errors import CannotPatch

_SECONDS = 60


@dataclass
class Contents:
    """What one variable holds, however deep."""

    obstacle: str | None = None  # completes "it …"
    names: set[str] = field(default_factory=set)  # the notebook's globals that must exist for it to load and run
    weights: set[int] = field(default_factory=set)  # by id
    kinds: set[str] = field(default_factory=set)
    has_secret: bool = False


def survey(variables: Mapping[str, Any]) -> dict[str, Contents]:
    outcome = trial.in_child_or_kernel(lambda: {name: _contents(value) for name, value in variables.items()}, _SECONDS)
    if not isinstance(outcome, trial.Passed):
        reason = outcome.reason if isinstance(outcome, trial.NotRun) else str(outcome.error)
        raise CannotPatch(f"Saving the variables that it needs could not be tried: {reason}.")
    return outcome.value


class _Obstacle(Exception):
    pass


def _contents(value: Any) -> Contents:
    found, base = Contents(), helpers.module("pickling").Pickler

    def write(data: Any) -> None:
        found.has_secret |= (
            bool(re.search(KNOWN_FORMS.replace(r"\b", "").encode(), data)) if len(data) < 2**17 else False
        )

    def reducer_override(pickler: Any, thing: Any) -> Any:
        _note(thing, found)
        is_bulk = issubclass(type(thing), torch.Tensor) or (type(thing) is np.ndarray and thing.dtype != object)
        return (tuple, ()) if is_bulk or is_a(thing, "pyarrow.Table") else base.reducer_override(pickler, thing)

    try:
        type("Surveyor", (base,), {"reducer_override": reducer_override})(SimpleNamespace(write=write), 4).dump(value)
    except _Obstacle as obstacle:
        found.obstacle = str(obstacle)
    except Exception as error:  # from the user's object
        found.obstacle = f"cannot be saved ({str(error).splitlines()[0][:100] if str(error) else type(error).__name__})"
    inside = value if type(value) is dict else vars_of(value)
    found.has_secret |= any(is_secret(str(key), item) for key, item in inside.items())
    return found


def _note(thing: Any, found: Contents) -> None:
    kind = type(thing)
    if issubclass(kind, nn.Parameter):
        found.weights.add(id(thing))
        found.kinds.add(f"weights on {thing.device}")
    elif issubclass(kind, type):
        _note_class(thing, found)
    elif kind is FunctionType and helpers.module("pickling").has_name(thing):
        found.names |= {thing.__qualname__.partition(".")[0]} if thing.__module__ == "__main__" else set()
    elif kind is FunctionType:
        found.names |= globals_of(thing.__code__) if thing.__globals__.get("__name__") == "__main__" else set()
    elif is_of_one_process(thing) or is_a(thing, "accelerate.AcceleratedOptimizer", "accelerate.DataLoaderAdapter"):
        raise _Obstacle(f"holds a {kind.__name__}, which belongs to one process")
    elif is_a(thing, "tqdm.tqdm"):
        raise _Obstacle("holds a progress bar")
    elif issubclass(kind, DataLoader):
        found.kinds.add("loader")
    elif issubclass(kind, nn.Module):
        _note_module(thing, found)
    elif vars_of(thing).get("__module__") == "__main__" and "__wrapped__" in vars_of(thing):  # a cached function
        found.names.add(vars_of(thing)["__qualname__"].partition(".")[0])


def _note_class(cls: type, found: Contents) -> None:
    if cls.__module__ == "__main__" and "<" not in cls.__qualname__:
        found.names.add(cls.__qualname__.partition(".")[0])
        current: object = sys.modules["__main__"]
        for name in cls.__qualname__.split("."):
            current = getattr(current, name, None)
        if not isinstance(current, type) or _methods(current) != _methods(cls):
            found.kinds.add(f"older {cls.__qualname__}")


def _methods(cls: type) -> dict[str, object]:
    functions = {name: plain_function(member) for name, member in vars(cls).items()}
    codes = {name: function.__code__ for name, function in functions.items() if function}
    return {
        name: (code.co_code, code.co_names, [repr(c) for c in code.co_consts if not hasattr(c, "co_code")])
        for name, code in codes.items()
    }


def _note_module(module: Any, found: Contents) -> None:
    own = vars_of(module)
    if issubclass(type(module), nn.DataParallel):
        found.kinds |= {"DataParallel", *(["other dim"] if own.get("dim") else [])}
    if issubclass(type(module), nn.parallel.DistributedDataParallel):
        found.kinds.add("DistributedDataParallel")
    if any(map(is_users, hooks_of(module, "register_forward_hook"))):
        found.kinds.add("hooks")
    if issubclass(type(module), nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
        found.kinds.add("BatchNorm")
    if is_a(module, "torchmetrics.Metric"):
        found.kinds.add("torchmetrics")
    if (
        own.get("hf_device_map")
        or own.get("is_quantized")
        or own.get("is_loaded_in_4bit")
        or own.get("is_loaded_in_8bit")
    ):
        raise _Obstacle("is quantized, or placed by `device_map`")
