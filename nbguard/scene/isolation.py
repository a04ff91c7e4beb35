"""Look at, and even run, the user's objects without the user's program being able to tell."""

import contextlib
import io
import random
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as module_file

from nbguard.scene.notebook import is_users, plain_function, vars_of
from nbguard.scene.screening import screened

_CONTAINERS = (list, dict, set)
_GLOBAL_HOOKS = ("_global_forward_pre_hooks", "_global_forward_hooks")
_LARGEST_COPY = 100_000
_LARGEST_MODEL_COPY = 50_000_000


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Put every global random generator back afterwards, and show no warning meanwhile."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        undo.callback(random.setstate, random.getstate())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(np.random.set_state, np.random.get_state())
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
                undo.callback(_refill, vars_of(thing), vars_of(thing).copy())
                _keep(undo, vars_of(thing), list(vars_of(thing)))
            elif is_users(type(thing)):
                for value in vars_of(thing).values():
                    _keep_contents(undo, value)
            elif type(thing) in _CONTAINERS:
                _keep_contents(undo, thing)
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
                for cell in function.__closure__ or ():
                    with contextlib.suppress(ValueError):  # the cell is still empty
                        undo.callback(setattr, cell, "cell_contents", cell.cell_contents)
                        _keep_contents(undo, cell.cell_contents)
        yield


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _keep(undo: contextlib.ExitStack, variables: dict[str, Any], names: list[str]) -> None:
    kept = {name: variables[name] for name in names if name in variables}
    undo.callback(variables.update, kept)
    for value in kept.values():
        _keep_contents(undo, value)


def _keep_contents(undo: contextlib.ExitStack, value: Any, depth: int = 0) -> None:
    if isinstance(value, torch.Generator):
        undo.callback(value.set_state, value.get_state())
    elif type(value) is random.Random:
        undo.callback(value.setstate, value.getstate())
    elif type(value).__module__.startswith("numpy.random") and hasattr(value, "bit_generator"):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif type(value) in (*_CONTAINERS, Counter, defaultdict) and len(value) <= _LARGEST_COPY:
        undo.callback(_refill, value, value.copy())
        for item in value.values() if isinstance(value, dict) and depth < 2 and len(value) <= 100 else ():
            _keep_contents(undo, item, depth + 1)
    elif depth < 2 and not isinstance(value, nn.Module | type | FunctionType) and _is_record(value):
        _keep_contents(undo, vars_of(value), depth + 1)


def _is_record(value: object) -> bool:
    return type(value) is SimpleNamespace or is_users(type(value))


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    elif isinstance(container, dict):
        # Without clearing it, as the run may be in the middle of iterating over it.
        for key in container.keys() - contents.keys():
            del container[key]
        for key, value in contents.items():
            container[key] = value
    else:
        container.intersection_update(contents)
        container.update(contents)


def stand_in(model: nn.Module, _made: dict[int, nn.Module] | None = None) -> nn.Module:
    """A model that shares the weights, but has its own buffers and Python attributes."""
    made = {} if _made is None else _made
    if id(model) not in made:
        double = made[id(model)] = object.__new__(type(model))
        vars(double).update(_disposable_attributes(model, {}))
        double._modules = {name: m if m is None else stand_in(m, made) for name, m in model._modules.items()}
    return made[id(model)]


class _Irreplaceable:
    """Stands for an iterator or an open file, whose use could not be undone."""

    def __next__(self) -> Any:
        raise NotImplementedError("a trial must not advance the model's iterator")


def _disposable_attributes(module: nn.Module, copies: dict[int, Any], *, with_hooks: bool = False) -> dict[str, Any]:
    """A module's attributes, with copies of all that a forward pass could change but its parameters and children."""
    found = {}
    for name, value in vars(module).items():
        if name.endswith("_hooks") and isinstance(value, dict) and not with_hooks:
            value = _without_users(value)
        elif isinstance(value, (*_CONTAINERS, deque)) and hasattr(value, "copy"):
            value = value.copy()
        elif type(value) is torch.Tensor and value.numel() <= _LARGEST_MODEL_COPY and value.grad_fn is None:
            value = value.clone()
        elif type(value) is np.ndarray and value.size <= _LARGEST_MODEL_COPY:
            value = value.copy()
        elif hasattr(type(value), "__next__"):
            value = _Irreplaceable()
        found[name] = value
    for name, buffer in module._buffers.items():
        if buffer is not None:
            found["_buffers"][name] = copies.get(id(buffer)) if id(buffer) in copies else buffer.detach().clone()
            copies[id(buffer)] = found["_buffers"][name]
    return found


@contextlib.contextmanager
def borrowed(model: nn.Module, *, with_hooks: bool = False) -> Iterator[None]:
    """Let the model itself be called, for when rules must recognise it, and undo all that the call does to it.

    The user's hooks may do what cannot be undone, such as logging. So ask for them only to confirm a failure.
    """
    modules = list(model.modules())
    copies: dict[int, Any] = {}
    # A forward pass may update weights, as a momentum encoder's does. Large trainable ones cost too much to copy.
    is_small = sum(parameter.numel() for parameter in model.parameters()) <= _LARGEST_MODEL_COPY
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    few_frozen = sum(parameter.numel() for parameter in frozen) <= 4 * _LARGEST_MODEL_COPY
    for parameter in model.parameters() if is_small else frozen if few_frozen else ():
        if type(parameter) is nn.Parameter:
            copies[id(parameter)] = nn.Parameter(parameter.detach().clone(), parameter.requires_grad)
    hooks = users_forward_hooks(model) if with_hooks else []
    with undisturbed(), screened(), unnoticed(*modules, *_parts_of_hooks(hooks)), contextlib.ExitStack() as undo:
        for table in () if with_hooks else _GLOBAL_HOOKS:
            everyones = vars(module_file)[table]
            undo.callback(setattr, module_file, table, everyones)
            setattr(module_file, table, _without_users(everyones))
        for module in modules:
            disposable = _disposable_attributes(module, copies, with_hooks=with_hooks)
            disposable["_parameters"] = {name: copies.get(id(p), p) for name, p in module._parameters.items()}
            undo.callback(object.__setattr__, module, "__dict__", vars(module))
            object.__setattr__(module, "__dict__", disposable)
        yield


def users_forward_hooks(model: nn.Module) -> list[Any]:
    tables = [table for module in model.modules() for table in (module._forward_pre_hooks, module._forward_hooks)]
    tables += [vars(module_file)[name] for name in _GLOBAL_HOOKS]
    return [hook for table in tables for hook in table.values() if _is_users_hook(hook)]


def _parts_of_hooks(hooks: list[Any]) -> list[Any]:
    """Each hook's function, and the object that it is a method of or the arguments that `partial` gave it."""
    functions = [getattr(hook, "func", hook) for hook in hooks]
    given = [value for hook in hooks if type(hook) is partial for value in (*hook.args, *hook.keywords.values())]
    return [*functions, *given, *(function.__self__ for function in functions if type(function) is MethodType)]


def _without_users(hooks: dict[Any, Any]) -> dict[Any, Any]:
    """A library's hooks are part of how its layers compute. The user's mostly watch."""
    return type(hooks)((key, hook) for key, hook in hooks.items() if not _is_users_hook(hook))


def _is_users_hook(hook: Any) -> bool:
    return is_users(getattr(hook, "func", hook))


@contextlib.contextmanager
def probing(model: nn.Module) -> Iterator[nn.Module]:
    """A stand-in for the model, to call without gradients and without leaving a trace."""
    with undisturbed(), screened(), unnoticed(*model.modules()), torch.no_grad():
        yield stand_in(model)
