"""Save and load what passes between the notebook and the script."""

import functools
import importlib
import io
import marshal
import pickle
import sys
import types

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from .run_state import DEVICE, WORLD_SIZE, run
from .states import TRAINED, contents, is_data_module


class Pickler(pickle.Pickler):
    """It also saves lambdas and local functions, and refers to the objects that the notebook has by their numbers."""

    known, met, skips_tensors = types.MappingProxyType({}), None, False

    def reducer_override(self, thing):
        if id(thing) in self.known:
            return known_object, (self.known[id(thing)],)
        if self.met is not None and isinstance(thing, (*TRAINED, Dataset, DataLoader)):
            self.met.append(thing)
        if self.skips_tensors and isinstance(thing, (torch.Tensor, np.ndarray)):
            return tuple, ()
        if isinstance(thing, torch.device) and thing.type == "cuda" and thing.index is not None:
            return own_device, ()
        if is_data_module(thing):
            return object.__new__, (type(thing),), {**contents(thing), "trainer": None}
        is_prepared = isinstance(thing, nn.Module) and "_is_accelerate_prepared" in vars(thing)
        if is_prepared or isinstance(thing, torch.optim.Optimizer):  # which would save only its state and its groups
            return object.__new__, (type(thing),), contents(thing)
        if isinstance(thing, types.ModuleType):
            return importlib.import_module, (thing.__name__,)
        if isinstance(thing, type) and thing.__module__ == "__main__" and "<" not in thing.__qualname__:
            return named, ("__main__", thing.__qualname__)  # its cell may have been run again since
        if isinstance(thing, types.MethodType) and not has_name(thing.__func__):
            return bound, (thing.__func__, thing.__self__)
        if isinstance(thing, types.FunctionType) and not has_name(thing):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            where = marshal.dumps(thing.__code__), thing.__globals__["__name__"], len(cells)
            return (
                function_from,
                where,
                (cells, thing.__defaults__, thing.__kwdefaults__, vars(thing)),
                None,
                None,
                fill,
            )
        return NotImplemented


def own_device():
    return DEVICE


def known_object(index):
    return run.objects[index]


def named(module, name):
    return functools.reduce(getattr, name.split("."), sys.modules[module])


def has_name(function):
    try:
        return named(function.__module__, function.__qualname__) is function
    except (AttributeError, KeyError):
        return False


def bound(function, owner):
    return types.MethodType(function, owner)


def function_from(code, module, cells):
    closure = tuple(types.CellType() for _ in range(cells))
    return types.FunctionType(marshal.loads(code), vars(importlib.import_module(module)), closure=closure)


def fill(function, state):
    values, function.__defaults__, function.__kwdefaults__, function.__dict__ = state
    for cell, value in zip(function.__closure__ or (), values, strict=True):
        cell.cell_contents = value


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        """In a rank, loaders and DataParallel models arrive as their distributed kinds."""
        found = super().find_class(module, name)
        kind = "DistributedLoader" if found is DataLoader else "DistributedModel" if found is nn.DataParallel else ""
        return globals().get(kind, found) if WORLD_SIZE > 1 else found


def save(thing, file, known=Pickler.known, met=None):
    pickler = type("Pickler", (Pickler,), {"known": known, "met": met})
    torch.save(thing, file, types.SimpleNamespace(__name__="pickle", Pickler=pickler), pickle_protocol=4)


def as_bytes(thing):
    save(thing, file := io.BytesIO())
    return file.getvalue()


def load(file):
    own_gpu = {f"cuda:{index}": str(DEVICE) for index in range(64)}
    return torch.load(file, own_gpu, types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler), weights_only=False)
