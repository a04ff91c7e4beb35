"""Under `FakeTensorMode` only shapes matter, and a fake tensor has no storage to mark: every GPU becomes the CPU."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbguard.virtual.execution import Function

_FAKE = torch._C._TorchDispatchModeKey.FAKE


def is_faking() -> bool:
    return torch._C._get_dispatch_mode(_FAKE) is not None


def call_on_host(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is Tensor.cuda:
        return args[0]
    if function is Tensor.to:
        args = tuple("cpu" if _names_a_gpu(argument) else argument for argument in args)
    if _names_a_gpu(kwargs.get("device")):
        kwargs = {**kwargs, "device": "cpu"}
    return function(*args, **kwargs)


def _names_a_gpu(value: object) -> bool:
    return type(value) is int or (isinstance(value, (str, torch.device)) and str(value).startswith("cuda"))
