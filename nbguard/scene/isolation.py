"""Look at, and even run, the user's objects without the user's program being able to tell."""

import contextlib
import io
import random
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from nbguard.scene.notebook import is_users, plain_function, vars_of

_CONTAINERS = (list, dict, set)
_LARGEST_COPY = 100_000


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Put every global random generator back afterwards, and show no warning meanwhile."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        undo.callback(random.setstate, random.getstate())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if numpy := sys.modules.get("numpy"):
            undo.callback(numpy.random.set_state, numpy.random.get_state())
        if torch.cuda.is_initialized() and device_is_usable():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


def device_is_usable() -> bool:
    """False once a device-side assert has ruined the CUDA context."""
    if not torch.cuda.is_initialized():
        return True
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def unnoticed(*objects: object) -> Iterator[None]:
    """While the code of these objects runs: hide what it prints, and undo its counting afterwards.

    That covers the objects' own attributes, their classes' attributes, and the globals that their methods name.
    """
    with contextlib.ExitStack() as undo:
        undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
        for thing in objects:
            if is_users(type(thing)) and not isinstance(thing, nn.Module):
                _keep(undo, vars_of(thing), list(vars_of(thing)))
        classes = {cls for thing in objects for cls in type(thing).__mro__ if is_users(cls)}
        for cls in classes:
            for name, value in vars(cls).items():
                if type(value) in (int, float):
                    undo.callback(setattr, cls, name, value)
                _keep_contents(undo, value)
        members = [*objects, *(member for cls in classes for member in vars(cls).values())]
        for function in filter(None, map(plain_function, members)):
            if isinstance(function, FunctionType) and is_users(function):
                _keep(undo, function.__globals__, _names_in(function.__code__))
        yield


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _keep(undo: contextlib.ExitStack, variables: dict[str, Any], names: list[str]) -> None:
    kept = {name: variables[name] for name in names if name in variables}
    undo.callback(variables.update, kept)
    for value in kept.values():
        _keep_contents(undo, value)


def _keep_contents(undo: contextlib.ExitStack, value: Any) -> None:
    if isinstance(value, torch.Generator):
        undo.callback(value.set_state, value.get_state())
    elif type(value) is random.Random:
        undo.callback(value.setstate, value.getstate())
    elif type(value).__module__.startswith("numpy.random") and hasattr(value, "bit_generator"):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif type(value) in _CONTAINERS and len(value) <= _LARGEST_COPY:
        undo.callback(_refill, value, value.copy())


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)


def stand_in(model: nn.Module, _made: dict[int, nn.Module] | None = None) -> nn.Module:
    """A model that shares the weights, but has its own buffers and Python attributes."""
    made = {} if _made is None else _made
    if id(model) not in made:
        double = made[id(model)] = object.__new__(type(model))
        for name, value in vars(model).items():
            if name.endswith("_hooks") and isinstance(value, dict):
                # A library's hooks are part of how its layers compute. The user's only watch.
                value = type(value)((key, hook) for key, hook in value.items() if not _is_users_hook(hook))
            elif isinstance(value, _CONTAINERS) and hasattr(value, "copy"):
                value = value.copy()
            vars(double)[name] = value
        double._buffers = {name: b if b is None else b.detach().clone() for name, b in model._buffers.items()}
        double._modules = {name: m if m is None else stand_in(m, made) for name, m in model._modules.items()}
    return made[id(model)]


def _is_users_hook(hook: Any) -> bool:
    return is_users(getattr(hook, "func", hook))


@contextlib.contextmanager
def probing(model: nn.Module) -> Iterator[nn.Module]:
    """A stand-in for the model, to call without gradients and without leaving a trace."""
    with undisturbed(), unnoticed(*model.modules()), torch.no_grad():
        yield stand_in(model)
