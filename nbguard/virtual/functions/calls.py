"""The Python layer: one `TorchFunctionMode`, in every thread, through which each call of torch's API passes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from nbguard.hardware import NotSimulatedError
from nbguard.overrides import Overrides
from nbguard.virtual.cuda.unavailable import refusal_for
from nbguard.virtual.functions import (  # noqa: F401  (they fill HANDLERS)
    backward,
    layers,
    recurrent,
    tensor_devices,
    tensor_values,
)
from nbguard.virtual.functions.execution import Function, execute
from nbguard.virtual.functions.fake_tensors import call_on_host, is_faking
from nbguard.virtual.functions.handlers import HANDLERS, UNAFFECTED, methods, where_is
from nbguard.virtual.machine import machine
from nbguard.virtual.placement import tensors_in
from nbguard.virtual.tracebacks import drop_own_frames, frameless

_REPLICAS = "torch.nn.parallel.parallel_apply"
_MOVES = frozenset(methods("cpu cuda pin_memory to type type_as"))


class VirtualGpuMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        thread = machine.thread
        outer, thread.launch = thread.launch, None  # a call from a backward hook is not part of the backward pass
        try:
            if func in UNAFFECTED or not machine.gpus:  # threads that outlive `disable` keep the mode
                return func(*args, **kwargs)
            if is_faking():
                return call_on_host(func, args, kwargs)
            handler = HANDLERS.get(func)
            if handler is None:
                return execute(func, args, kwargs)
            if func in _MOVES and any(map(_answers_first, types)):
                return NotImplemented  # a subclass goes first and calls again, so that a moved Image is an Image
            return handler(func, *args, **kwargs)
        except BaseException as error:
            drop_own_frames(error)
            if (refusal := _refusal(error, func, (*args, *kwargs.values()))) is not None:
                del args, kwargs
                raise refusal from None
            del args, kwargs
            raise
        finally:
            thread.launch = outer


def _answers_first(kind: Any) -> bool:
    has_own = kind is not torch.Tensor and kind.__torch_function__ is not torch._C._disabled_torch_function_impl
    return has_own and torch._C._is_torch_function_enabled()


def _refusal(error: BaseException, function: Function, arguments: tuple[Any, ...]) -> NotSimulatedError | None:
    on_gpu = isinstance(error, RuntimeError) and any(map(where_is, tensors_in(arguments)))
    return refusal_for(error, function, on_gpu=on_gpu) if machine.gpus else None


def install(patches: Overrides) -> None:
    mode = VirtualGpuMode()
    with _mode_stack() as stack:
        # Beneath everyone else, so that they see GPUs and can leave in any order. DeviceContext insists on the bottom.
        others = [other for other in stack if not isinstance(other, VirtualGpuMode)]
        bottom = sum(isinstance(other, DeviceContext) for other in others)
        stack[:] = [*others[:bottom], mode, *others[bottom:]]
    patches.callback(_leave_mode_stack)

    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    @frameless
    def start_thread_in_mode(thread: threading.Thread) -> None:
        machine.thread.is_replica = getattr(getattr(thread, "_target", None), "__module__", None) == _REPLICAS
        torch._C._push_on_torch_function_stack(mode)
        try:
            start_thread(thread)
        finally:
            _leave_mode_stack()

    patches.set(threading.Thread, _bootstrap_inner=start_thread_in_mode)
    backward.install(patches, mode)
    tensor_values.install(patches)


def gpus_are_visible() -> bool:
    """Not so inside a call of torch's API, where every tensor reports the CPU."""
    modes = torch.overrides._get_current_function_mode_stack()
    return torch._C._is_torch_function_mode_enabled() and any(isinstance(mode, VirtualGpuMode) for mode in modes)


def _leave_mode_stack() -> None:
    with _mode_stack() as stack:
        stack[:] = [mode for mode in stack if not isinstance(mode, VirtualGpuMode)]


@contextmanager
def _mode_stack() -> Iterator[list[Any]]:
    """This thread's modes, bottom first, as a list to edit."""
    stack = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]
    try:
        yield stack
    finally:
        for mode in stack:
            torch._C._push_on_torch_function_stack(mode)
