"""Keep a trial run from tripping a device-side assert, which would ruin the user's CUDA context.

A trial gets past the line that failed, and so can meet a second fault that the user's run never reached. The values
that a kernel would assert on are read first, and refused with an ordinary error, as on the CPU.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nbguard.scene.losses import CLASS_LOSSES

_INTEGERS = (torch.int64, torch.int32)


def _is_readable(values: Any) -> bool:
    """A fake tensor is on a GPU too, but has no values and reaches no kernel."""
    return type(values) in (Tensor, nn.Parameter) and values.is_cuda and not values.is_nested


def _require_range(indices: Any, size: int, ignored: int | None = None) -> None:
    if _is_readable(indices) and indices.dtype in _INTEGERS:
        outside = (indices < 0) | (indices >= size)
        if (outside if ignored is None else outside & (indices != ignored)).any():
            raise IndexError(f"an index is out of range for size {size}")


def _lookup(input: Any, weight: Tensor, *_: Any, **__: Any) -> None:
    if weight.is_cuda:
        _require_range(input, len(weight))


def _class_loss(input: Tensor, target: Any, *_: Any, ignore_index: int = -100, **__: Any) -> None:
    # With other shapes the classes are not where the loss looks for them, and torch's own error says so.
    if input.is_cuda and input.dim() and target.shape == (input.shape[:1] + input.shape[2:])[: input.dim() - 1]:
        _require_range(target, input.shape[min(1, input.dim() - 1)], ignore_index)


def _probabilities(*given: Any) -> None:
    if any(_is_readable(values) and not ((values >= 0) & (values <= 1)).all() for values in given):
        raise ValueError("a probability is not between 0 and 1")


def _probability_loss(input: Tensor, target: Tensor, *_: Any, **__: Any) -> None:
    if input.shape == target.shape:
        _probabilities(input, target)


def _bernoulli(input: Tensor, p: Any = None, **_: Any) -> None:
    _probabilities(input if p is None else p)


def _multinomial(input: Tensor, *_: Any, **__: Any) -> None:
    if _is_readable(input) and not (((input >= 0) & input.isfinite()).all() and (input.sum(-1) > 0).all()):
        raise ValueError("the weights are no distribution")


def _along_dimension(input: Tensor, dim: Any, index: Any, *_: Any, **__: Any) -> None:
    if input.is_cuda and type(dim) is int and -input.dim() <= dim < input.dim():
        _require_range(index, input.shape[dim])


def _one_hot(input: Any, num_classes: int = -1) -> None:
    _require_range(input, num_classes if num_classes >= 0 else sys.maxsize)


def _subscript(tensor: Tensor, key: Any, *_: Any) -> None:
    """The CPU judges it, on a tensor of the same shape that takes no memory."""
    parts = key if isinstance(key, tuple) else (key,)
    has_numbers = any(isinstance(part, list) or getattr(part, "dtype", torch.bool) is not torch.bool for part in parts)
    if has_numbers and _is_readable(tensor):
        on_cpu = tuple(part.cpu() if isinstance(part, Tensor) else part for part in parts)
        torch.zeros((), dtype=torch.bool, device="cpu").expand(tensor.shape)[on_cpu]


_BY_DIMENSION = ("gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_add", "index_copy")
_CHECKS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("embedding", "embedding_bag"), _lookup),
    **dict.fromkeys(CLASS_LOSSES, _class_loss),
    **dict.fromkeys((name + ending for name in _BY_DIMENSION for ending in ("", "_")), _along_dimension),
    **dict.fromkeys(("__getitem__", "__setitem__"), _subscript),
    "binary_cross_entropy": _probability_loss,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "one_hot": _one_hot,
}


class _Screen(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if check := _CHECKS.get(getattr(func, "__name__", "")):
            with contextlib.suppress(TypeError, AttributeError):  # torch says better what is wrong with the arguments
                check(*args, **kwargs or {})
        return func(*args, **kwargs or {})


def _call_screened(replica: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _Screen():
        return replica(*args, **kwargs)


@contextlib.contextmanager
def screened() -> Iterator[None]:
    """In this thread and in those of DataParallel's replicas, which inherit no mode."""
    if not torch.cuda.is_initialized():
        yield
        return
    names = vars(sys.modules[nn.DataParallel.__module__])
    apply = names["parallel_apply"]

    def apply_screened(replicas: Any, *args: Any, **kwargs: Any) -> Any:
        return apply([partial(_call_screened, replica) for replica in replicas], *args, **kwargs)

    names["parallel_apply"] = apply_screened
    try:
        with _Screen():
            yield
    finally:
        names["parallel_apply"] = apply
