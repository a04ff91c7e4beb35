"""Look at an optimizer's gradients just before it applies them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

STEPS_FOLLOWED = 8


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _values(gradient: Tensor) -> Tensor:
    values = gradient._values() if gradient.is_sparse else gradient
    return torch.view_as_real(values) if values.is_complex() else values


def gradient_totals(optimizer: Any) -> tuple[complex, list[Tensor]]:
    """A total for the CPU, and an unread one for each GPU, that are all finite if every gradient is.

    They can also overflow, so only a finite one is proof.
    """
    on_cpu, on_gpus = 0.0, []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            if gradient.is_cpu:
                on_cpu += gradient.sum().item()
            elif type(gradient) is Tensor and not gradient.is_meta:  # a sharded one's norm is a collective operation
                on_gpus.append(gradient)
    return on_cpu, _total_norms(on_gpus) if on_gpus else []


def _total_norms(gradients: list[Tensor]) -> list[Tensor]:
    by_device = defaultdict(list)
    for gradient in gradients:
        by_device[gradient.device].append(_values(gradient))
    return [
        torch.stack([norm.float() for norm in torch._foreach_norm(group)]).sum().detach()
        for group in by_device.values()
    ]


def with_non_finite_gradients(optimizer: Any) -> list[Tensor]:
    return [p for p in parameters_of(optimizer) if p.grad is not None and not _values(p.grad).isfinite().all()]


@dataclass
class _Trail:
    parameter: Tensor
    gradient: Tensor
    last_seen: Tensor
    has_grown: bool = False  # whether a backward pass has added to it since the step

    @property
    def is_replaced(self) -> bool:
        return self.parameter.grad is not self.gradient or self.gradient.shape != self.last_seen.shape

    def is_unchanged(self) -> Tensor:
        return (self.gradient == self.last_seen.to(self.gradient.device)).all()


class CarriedGradients:
    """Notices gradients that outlive their optimizer's step and are still there at its next one.

    One small gradient stands for all. It is followed by value, as `p.grad.data.zero_()` leaves no other trace.
    """

    def __init__(self) -> None:
        self._trails: dict[int, _Trail] = {}
        self._steps: dict[int, int] = defaultdict(int)
        self.is_following = True  # while it is not, there is no need to tell it of the same optimizer's steps

    def after_step(self, optimizer: Any) -> None:
        self._trails.pop(id(optimizer), None)
        if len(self._steps) > 100 or self._steps[id(optimizer)] >= STEPS_FOLLOWED:
            self.is_following = bool(self._trails)
            return
        self._steps[id(optimizer)] += 1
        dense = [p for p in parameters_of(optimizer) if _is_dense(p.grad)]
        if dense:
            smallest = min(dense, key=Tensor.numel)
            assert smallest.grad is not None
            self._trails[id(optimizer)] = _Trail(smallest, smallest.grad, smallest.grad.detach().clone())

    def forget(self) -> None:
        self._trails.clear()

    def before_backward(self) -> None:
        for key, trail in list(self._trails.items()):
            if trail.is_replaced or not (trail.is_unchanged() & trail.gradient.any()):
                del self._trails[key]

    def after_backward(self) -> None:
        for trail in self._trails.values():
            if not trail.is_replaced:  # a hook may have stepped and cleared it meanwhile
                trail.has_grown = trail.has_grown or not trail.is_unchanged()
                trail.last_seen = trail.gradient.detach().clone()

    def are_carried(self, optimizer: Any) -> bool:
        trail = self._trails.get(id(optimizer))
        return trail is not None and trail.has_grown and not trail.is_replaced


def _is_dense(gradient: Tensor | None) -> bool:
    return type(gradient) is Tensor and gradient.layout is torch.strided and not gradient.is_meta
