"""How much memory a step needs, measured on fake tensors, which have shapes and take none."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from nbguard.scene.nested import tensors
from nbguard.scene.source import Site
from nbguard.scene.step_replay import Replay, Step

_GRADIENTS_IN_FLIGHT = 3  # backward holds about this many tensors like the largest, besides what was saved


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.current = self.peak = self.largest = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or func._schema.is_mutable or func._schema.name == "aten::_unsafe_view"):
            for tensor in tensors(result).values():
                storage = tensor.untyped_storage()
                self._change(storage.nbytes())
                weakref.finalize(storage, self._change, -storage.nbytes())
        return result

    def _change(self, size: int) -> None:
        self.current += size
        self.peak, self.largest = max(self.peak, self.current), max(self.largest, size)


@dataclass(eq=False)
class Footprint:
    rows: int  # of the first tensor that the model gets
    peak: int
    largest: int
    replay: Replay
    mode: FakeTensorMode

    @property
    def with_backward(self) -> int:
        return self.peak + _GRADIENTS_IN_FLIGHT * self.largest

    def value_of(self, expression: Site) -> Any:
        """A name, attribute or subscript as the replay left it, or None."""
        with contextlib.suppress(Exception), self.mode:
            return eval(f"({expression.text})", self.replay.variables)
        return None


def measure(step: Step, rewrite: Callable[[Site], str] | None = None, *, grad: bool = True) -> Footprint | None:
    """None if the step cannot run on fake tensors, as when it branches on a value."""
    mode, meter, rows = FakeTensorMode(allow_non_fake_inputs=True), _Meter(), list[int]()
    with _noting_rows(rows), mode, meter:
        done = step.replay(rewrite, keeps_tensors=False, grad=grad)
    if done.error is not None or not rows:
        return None
    return Footprint(rows[0], meter.peak, meter.largest, done, mode)


@contextlib.contextmanager
def _noting_rows(rows: list[int]) -> Iterator[None]:
    def note(module: nn.Module, args: Any) -> None:
        given: list[Tensor] = [tensor for tensor in tensors(args).values() if tensor.dim()]
        if given and not rows:
            rows.append(given[0].shape[0])

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield
