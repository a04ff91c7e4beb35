"""Handlers for asking where a tensor is, and for putting it elsewhere."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbguard.virtual import transfers
from nbguard.virtual.functions.execution import Function, default_device
from nbguard.virtual.functions.handlers import getters, handles, where_is
from nbguard.virtual.machine import as_device, machine
from nbguard.virtual.placement import place, storage_of, tensors_in, type_name, unobserved
from nbguard.virtual.transfers import transfer


@handles(*getters("device"))
def _device(getter: Function, tensor: Tensor) -> Any:
    gpu = where_is(tensor)
    return getter(tensor) if gpu is None else gpu.device


@handles(*getters("is_cuda"))
def _is_cuda(getter: Function, tensor: Tensor) -> Any:
    return where_is(tensor) is not None or getter(tensor)


@handles(*getters("is_cpu"))
def _is_cpu(getter: Function, tensor: Tensor) -> Any:
    return where_is(tensor) is None and getter(tensor)


@handles(Tensor.get_device, torch.get_device)
def _get_device(function: Function, input: Tensor) -> Any:
    gpu = where_is(input)
    return function(input) if gpu is None else gpu.index


@handles(torch.device)
def _make_device(function: Function, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    return function("cuda", *given) if len(given) == 1 and type(given[0]) is int else function(*args, **kwargs)


@handles(torch._C._nn._parse_to)
def _parse_to(function: Function, *args: Any, **kwargs: Any) -> Any:
    """How `Module.to` and `Tensor.to` read their arguments."""
    if args and type(args[0]) is int:
        args = (as_device(args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = as_device(kwargs["device"])
    device, *rest = function(*args, **kwargs)
    model = args[0] if args else kwargs.get("tensor")
    gpu = where_is(model) if isinstance(model, Tensor) else None
    return (device if gpu is None else gpu.device, *rest)


@handles(Tensor.to)
def _to(function: Function, tensor: Tensor, /, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    flags = [argument for argument in args if isinstance(argument, bool)]
    if len(flags) == 2:  # non_blocking and copy, given by position; `_parse_to` refuses the second
        args, copy = args[:-1], flags[1]
    if "other" in kwargs:
        args = (kwargs.pop("other"), *args)
    device, dtype, _, memory_format = _parse_to(torch._C._nn._parse_to, *args, **kwargs)
    source = where_is(tensor)
    target = source if device is None else machine.resolve(device)
    if target is None and (source is None or device.type != "cpu"):
        return function(tensor, *args, copy=copy, **kwargs)
    return transfer(tensor, target, copy=copy, dtype=dtype, memory_format=memory_format or torch.preserve_format)


@handles(Tensor.cpu)
def _cpu(function: Function, tensor: Tensor, **kwargs: Any) -> Any:
    return function(tensor, **kwargs) if where_is(tensor) is None else transfer(tensor, None, **kwargs)


@handles(Tensor.cuda)
def _cuda(_: Function, tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    target = as_device("cuda" if device is None else device)
    if target.type != "cuda":
        raise RuntimeError("Invalid device, must be cuda device")
    return transfer(tensor, machine.resolve(target), **kwargs)


@handles(Tensor.type_as)
def _type_as(_: Function, tensor: Tensor, other: Tensor) -> Any:
    return _to(Tensor.to, tensor, other)


@handles(Tensor.type)
def _type(function: Function, tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    gpu = where_is(tensor)
    if dtype is None:
        with unobserved():
            return type_name(tensor, gpu)
    if isinstance(dtype, torch.dtype):
        return _to(Tensor.to, tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    if ".cuda." in name:
        host_name, target = name.replace(".cuda.", "."), gpu or machine.gpu()
    elif gpu is None:
        return function(tensor, dtype)
    else:
        host_name, target = name, None
    with unobserved():
        return transfer(tensor, target, dtype=torch.empty(0).type(host_name).dtype)


@handles(torch.tensor, torch.as_tensor, torch.asarray)
def _from_data(function: Function, *args: Any, device: Any = None, pin_memory: bool = False, **kwargs: Any) -> Any:
    data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    source = where_is(data) if isinstance(data, Tensor) else None
    target = (machine.resolve(default_device()) or source) if device is None else machine.resolve(as_device(device))
    if target is None and source is None:
        if machine.failed:
            machine.wait(*map(where_is, tensors_in([data])))  # a list of scalars on a GPU
        result = function(*args, device=device, **kwargs)
        return transfers.pin(result) if pin_memory else result
    if target is None and as_device(device).type != "cpu":
        return function(*args, device=device, **kwargs)
    result = function(*args, device="cpu", **kwargs)
    with unobserved():
        copied = function is torch.tensor or (isinstance(data, Tensor) and storage_of(result) is not storage_of(data))
        if not copied and (isinstance(data, Tensor) or not result.requires_grad):
            return transfer(result, target)  # it may share memory with a tensor or a numpy array
        machine.wait(source, target)
        return place(result, target)


@handles(Tensor.pin_memory)
def _pin_memory(_: Function, tensor: Tensor, device: Any = None) -> Tensor:
    if (gpu := where_is(tensor)) is not None:
        raise RuntimeError(f"cannot pin '{type_name(tensor, gpu)}' only dense CPU tensors can be pinned")
    return transfers.pin(tensor)


@handles(Tensor.is_pinned)
def _is_pinned(_: Function, tensor: Tensor, device: Any = None) -> bool:
    return transfers.is_pinned(tensor)
