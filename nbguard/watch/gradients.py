"""Look at an optimizer's gradients just before it applies them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

STEPS_FOLLOWED = 8
_FEW_VALUES = 20_000  # copying so many costs less than a call of their own


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _values(gradient: Tensor) -> Tensor:
    values = gradient._values() if gradient.is_sparse else gradient
    return torch.view_as_real(values) if values.is_complex() else values


def gradient_totals(optimizer: Any) -> list[Tensor]:
    """A few numbers that are all finite if every gradient is. They can also overflow, so only a finite one is proof."""
    totals, small, by_device = [], [], defaultdict(list)
    for parameter in parameters_of(optimizer):
        gradient = parameter.grad
        if gradient is None:
            continue
        is_plain = type(gradient) is Tensor and gradient.dtype is torch.float32 and gradient.layout is torch.strided
        if is_plain and gradient.is_cpu and gradient.numel() <= _FEW_VALUES:
            small.append(gradient)
        elif gradient.is_cpu:
            totals.append(_values(gradient).sum())
        elif type(gradient) is Tensor:  # a sharded gradient's norm would be a collective operation
            by_device[gradient.device].append(_values(gradient))
    if small:
        totals.append(torch._utils._flatten_dense_tensors(small).sum())
    for gradients in by_device.values():
        totals.append(torch.stack([norm.float() for norm in torch._foreach_norm(gradients)]).sum())
    return [total.detach() for total in totals] if totals and totals[0].requires_grad else totals


def with_non_finite_gradients(optimizer: Any) -> list[Tensor]:
    return [p for p in parameters_of(optimizer) if p.grad is not None and not _values(p.grad).isfinite().all()]


@dataclass
class _Trail:
    parameter: Tensor
    last_seen: Tensor
    has_grown: bool = False  # whether a backward pass has run since the step


class CarriedGradients:
    """Notices gradients that outlive their optimizer's step and are still there at its next one.

    One small gradient stands for all. It is followed by value, as `p.grad.data.zero_()` leaves no other trace.
    """

    def __init__(self) -> None:
        self._trails: dict[int, _Trail] = {}
        self._steps: dict[int, int] = defaultdict(int)

    def after_step(self, optimizer: Any) -> None:
        self._trails.pop(id(optimizer), None)
        if len(self._steps) > 100 or self._steps[id(optimizer)] >= STEPS_FOLLOWED:
            return
        self._steps[id(optimizer)] += 1
        dense = [p for p in parameters_of(optimizer) if type(p.grad) is Tensor and not p.grad.is_sparse]
        if dense:
            smallest = min(dense, key=Tensor.numel)
            assert smallest.grad is not None
            self._trails[id(optimizer)] = _Trail(smallest, smallest.grad.detach().clone())

    def before_backward(self) -> None:
        for key, trail in list(self._trails.items()):
            gradient = trail.parameter.grad
            if gradient is None or not ((gradient == trail.last_seen).all() & gradient.any()):
                del self._trails[key]

    def after_backward(self) -> None:
        for trail in self._trails.values():
            assert trail.parameter.grad is not None
            trail.last_seen, trail.has_grown = trail.parameter.grad.detach().clone(), True

    def are_carried(self, optimizer: Any) -> bool:
        trail = self._trails.get(id(optimizer))
        return trail is not None and trail.has_grown and trail.parameter.grad is not None
