"""Handlers for the ways of reading a tensor's values that run no operator: lists, numpy, text and files."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from nbguard.hardware import NotSimulatedAttributeError, NotSimulatedError
from nbguard.overrides import Overrides
from nbguard.virtual.cuda.unavailable import LENDING
from nbguard.virtual.functions.execution import Function
from nbguard.virtual.functions.handlers import getters, handles, where_is
from nbguard.virtual.machine import as_device, machine
from nbguard.virtual.placement import device_name, gpu_of_storage, place_storage, tensors_in
from nbguard.virtual.tracebacks import frameless
from nbguard.virtual.transfers import transfer

_StorageBase: Any = torch._C.StorageBase
_HOST = (1, 0)  # the CPU, as DLPack numbers devices
_FIRST_SUFFIX = re.compile(r",\s+(?:size|dtype|grad_fn|requires_grad)=|\)$")


@handles(Tensor.tolist)
def _read(function: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    machine.wait(where_is(tensor))
    return function(tensor, *args, **kwargs)


@handles(Tensor.numpy, Tensor.__array__)
def _numpy(function: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    gpu = where_is(tensor)
    if gpu is not None and not kwargs.get("force"):
        raise TypeError(
            f"can't convert {device_name(gpu)} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return function(tensor if gpu is None else transfer(tensor, None), *args, **kwargs)


@handles(Tensor.__dlpack__)
def _dlpack(function: Function, tensor: Tensor, **kwargs: Any) -> Any:
    """Whoever took the memory would find it on the CPU. Only one who asks for it there gets it, as a copy."""
    if where_is(tensor) is None:
        return function(tensor, **kwargs)
    if kwargs.get("dl_device") != _HOST or kwargs.get("copy") is False:
        raise NotSimulatedError(LENDING)
    return function(transfer(tensor, None), **kwargs)


@handles(*getters("__cuda_array_interface__"))
def _array_interface(getter: Function, tensor: Tensor) -> Any:
    if where_is(tensor) is not None:
        raise NotSimulatedAttributeError(LENDING)
    return getter(tensor)


@handles(Tensor.apply_, Tensor.map_, Tensor.map2_)
def _each_element(function: Function, *args: Any, **kwargs: Any) -> Any:
    if any(map(where_is, tensors_in((*args, *kwargs.values())))):
        raise TypeError(f"{function.__name__} is only implemented on CPU tensors")
    return function(*args, **kwargs)


@handles(Tensor.__repr__)
def _repr(function: Function, tensor: Tensor, **kwargs: Any) -> str:
    text: str = _read(function, tensor, **kwargs)
    gpu, suffix = where_is(tensor), _FIRST_SUFFIX.search(text)
    if gpu is None or suffix is None:
        return text
    return f"{text[: suffix.start()]}, device='{device_name(gpu)}'{text[suffix.start() :]}"


@handles(Tensor.__format__)
def _format(function: Function, tensor: Tensor, spec: str) -> Any:
    is_number = tensor.dim() == 0 and type(tensor) is Tensor
    return _read(function, tensor, spec) if is_number or spec else _repr(type(tensor).__repr__, tensor)


def install(patches: Overrides) -> None:
    """Let `torch.save` record devices and `torch.load` restore them, ahead of torch's own CPU and CUDA entries."""
    registry = torch.serialization._package_registry
    entry = (0, _saved_location, _restore_location)
    registry.insert(0, entry)
    patches.callback(lambda: registry.remove(entry))
    patches.set(torch.storage, _to=functools.partial(_move_storage, torch.storage._to))  # type: ignore[attr-defined]
    patches.set(UntypedStorage, __new__=staticmethod(_new_storage))


@frameless
def _new_storage(kind: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    gpu = None if device is None else machine.resolve(as_device(device))
    storage = _StorageBase.__new__(kind, *args, **(kwargs if gpu is None else {**kwargs, "device": "cpu"}))
    if gpu is not None:
        place_storage(storage, gpu)
    return storage


@frameless
def _move_storage(move: Function, storage: UntypedStorage, device: torch.device, non_blocking: bool) -> Any:
    if (gpu := machine.resolve(device)) is None:
        return move(storage, device, non_blocking)
    moved = storage if gpu_of_storage(storage) is gpu else storage.clone()
    place_storage(moved, gpu)
    return moved


@frameless
def _saved_location(storage: Any) -> str | None:
    gpu = gpu_of_storage(storage)
    if gpu is None:
        return None
    machine.wait(gpu)
    return device_name(gpu)


@frameless
def _restore_location(storage: Any, location: str) -> UntypedStorage | None:
    if not location.startswith("cuda"):
        return None
    gpu = machine.resolve(torch.serialization._validate_device(location, "cuda"))
    machine.wait(gpu)
    restored: UntypedStorage = storage
    place_storage(restored, gpu)
    return restored
