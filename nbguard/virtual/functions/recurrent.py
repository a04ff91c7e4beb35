"""RNNs, GRUs and LSTMs, which CUDA hands to cuDNN. That refuses more than the CPU's kernels do."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from nbguard.virtual.functions.execution import Function, run_on
from nbguard.virtual.functions.handlers import handles, where_is
from nbguard.virtual.machine import Gpu, machine
from nbguard.virtual.operators.kernels import Launch
from nbguard.virtual.placement import device_name, tensors_in, unobserved
from nbguard.virtual.tracebacks import frameless

_ARGUMENTS = (
    *("input", "data", "batch_sizes", "hx", "params"),
    *("has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first"),
)


@handles(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
def _recurrent(function: Function, *given: Any, **named: Any) -> Any:
    if not named.keys() <= set(_ARGUMENTS):
        return function(*given, **named)  # for torch's own TypeError
    input, *args = *given, *(named[name] for name in _ARGUMENTS if name in named)
    is_packed = isinstance(args[0], Tensor) and args[0].dtype is torch.int64  # batch sizes, which stay on the CPU
    hidden, parameters, _has_biases, _layers, _dropout, is_training, *_ = args[is_packed:]
    gpu = where_is(input)
    for kind, tensors in (("hidden", hidden), ("parameter", parameters)):
        for other in map(where_is, tensors_in([tensors])):
            if other is not gpu:
                raise RuntimeError(
                    f"Input and {kind} tensors are not at the same device, "
                    f"found input tensor at {device_name(gpu)} and {kind} tensor at {device_name(other)}"
                )
    if gpu is None:
        return function(input, *args)
    with unobserved():
        uses_cudnn = _uses_cudnn(input)
        if uses_cudnn:
            _require_contiguous(tensors_in([hidden]))
            machine.launch(gpu, library="cuDNN")
    results = run_on(Launch(gpu), function, (input, *args), {})
    if uses_cudnn and not is_training:
        with unobserved():
            for node in filter(None, (result.grad_fn for result in results)):
                node.register_prehook(functools.partial(_refuse_backward, gpu))
    return results


def _uses_cudnn(input: Tensor) -> bool:
    has_kernels = input.dtype in (torch.float16, torch.float32, torch.float64) or (
        input.dtype is torch.bfloat16 and machine.card.capability >= (8, 0)
    )
    return bool(torch.backends.cudnn.enabled and has_kernels and input.numel())


def _require_contiguous(state: list[Tensor]) -> None:
    for part, refusal in zip(state, ("rnn: hx is not contiguous", "rnn: cx is not contiguous"), strict=False):
        # Autocast's copy in float16 closes the gaps of a slice, and keeps the order of a transpose.
        is_cast = torch.is_autocast_enabled("cuda") and part.dtype in (torch.float32, torch.bfloat16)
        if not (torch.empty_like(part, device="meta") if is_cast else part).is_contiguous():
            raise RuntimeError(refusal)


@frameless
def _refuse_backward(gpu: Gpu, gradients: object) -> None:
    if gpu.attached:
        raise RuntimeError("cudnn RNN backward can only be called in training mode")
