"""Run a wrapper's batch again on a stand-in: whole on one GPU, which is what the user meant, and in pieces."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import nn

from nbguard.batching import chunk
from nbguard.scene.call_arguments import blank
from nbguard.scene.isolation import probing, stand_in, undisturbed, unnoticed
from nbguard.scene.nested import Keys, map_tensors
from nbguard.scene.scene import Scene
from nbguard.scene.seams import Seam, seams
from nbguard.scene.values import UNKNOWN
from nbguard.scene.wrapper_calls import WrapperCall, first_tensor

Shares = Sequence[dict[str, Any]]  # each replica's arguments, by name


class Rehearsal:
    """Each run gives UNKNOWN if it raises. Once the device is lost, blank tensors on the CPU still give the shapes."""

    def __init__(self, call: WrapperCall) -> None:
        self.call, self.is_blank = call, call.scene.device_is_lost
        self._is_random = False

    @classmethod
    def find(cls, scene: Scene) -> "Rehearsal | None":
        call = scene.shared(WrapperCall.find)
        return cls(call) if call else None

    @cached_property
    def whole(self) -> Any:
        """What the model returns for the whole batch on one GPU."""
        return self.run_whole()

    @cached_property
    def pieces(self) -> Any:
        """What each replica returned, or returns, as DataParallel splits the batch."""
        failed = self.call.scene.replica_call
        if self.call.stage == "gather" and failed and not self.is_blank:
            return list(failed.outputs or ())
        return self.run_pieces()

    @cached_property
    def seams(self) -> dict[Keys, Seam]:
        return {} if self.pieces is UNKNOWN else self.compare(self.pieces)

    @cached_property
    def rows(self) -> tuple[int, ...]:
        """The rows on each replica, going by the first tensor."""
        tensor, dim = first_tensor([self.call.args, self.call.kwargs]), self.call.wrapper.dim
        return chunk(tensor.shape[dim], self.call.gpus) if tensor is not None and tensor.dim() > dim else ()

    @property
    def has_values(self) -> bool:
        """Whether two runs can be compared entry by entry."""
        return self.whole is not UNKNOWN and not self.is_blank and not self._is_random

    def compare(self, pieces: Sequence[Any]) -> dict[Keys, Seam]:
        return seams(pieces, self.whole, self.rows)

    def run_whole(self, around: Callable[[], Any] = contextlib.nullcontext) -> Any:
        try:
            with self.double() as double:
                args, kwargs = self.copied((self.call.args, self.call.kwargs), double.src_device_obj)
                before = self._random_state()
                with around():
                    output = double.module(*args, **kwargs)
                self._is_random = self._random_state() != before
                return output
        except Exception:
            return UNKNOWN

    def run_last_share(self, around: Callable[[], Any]) -> Any:
        """The last replica's output, computed in this thread so that `around` can watch."""
        call = self.call
        try:
            with self.double() as double:
                given = self.copied((call.args, call.kwargs), double.src_device_obj)
                args, kwargs = cut_tensors(given, call.gpus, call.wrapper.dim)[-1]
                with around():
                    return double.module(*args, **kwargs)
        except Exception:
            return UNKNOWN

    def seam_for(self, keys: Keys, rearrange: Callable[[Shares], Shares]) -> Seam | None:
        """How an output's pieces relate when the replicas get other rows; None if a trial cannot tell."""
        if not self.has_values or self.call.given is None or self.call.overrides("scatter"):
            return None
        try:
            pieces = self.run_shares(rearrange(self.divide({})))
        except Exception:
            return None
        return None if pieces is UNKNOWN else seams(pieces, UNKNOWN, self.rows).get(keys)

    def run_pieces(self, scatter: Callable[..., Any] | None = None) -> Any:
        """Each replica's output, with this in place of the wrapper's `scatter`."""
        if self.is_blank:
            return self.run_shares(self.divide({})) if scatter is None and self.call.given else UNKNOWN
        try:
            with self.double() as double:
                vars(double).update(gather=lambda outputs, _: outputs, scatter=scatter or double.scatter)
                args, kwargs = self.copied((self.call.args, self.call.kwargs))
                return list(double.forward(*args, **kwargs))
        except Exception:
            return UNKNOWN

    def run_shares(self, shares: Shares) -> Any:
        """Each replica's output for arguments that are already divided."""
        if not self.is_blank:
            placed = [self.copied(share, to) for share, to in zip(shares, self.call.wrapper.device_ids, strict=False)]
            return self.run_pieces(lambda *_: ([()] * len(placed), placed))
        try:
            with self.double() as double:
                double.module._is_replica = True
                return [double.module(**self.copied(share)) for share in shares]
        except Exception:
            return UNKNOWN

    def divide(self, cutters: dict[str, Callable[[Any], list[Any]]]) -> Shares:
        """The arguments for each replica: cut as DataParallel would, but for those named here."""

        def cut(name: str, value: Any) -> list[Any]:
            if name in cutters:
                return cutters[name](value)
            if isinstance(value, dict) and value:
                shares = zip(*map(cut, value, value.values()), strict=False)
                return [dict(zip(value, share, strict=True)) for share in shares]
            return cut_tensors(value, self.call.gpus, self.call.wrapper.dim)

        return cut("", map_tensors(blank, self.call.given) if self.is_blank else self.call.given)

    def copied(self, value: Any, device: Any = None) -> Any:
        """`forward` may change its arguments in place."""
        if self.is_blank:
            return map_tensors(lambda tensor: blank(tensor).clone(), value)
        return map_tensors(lambda t: t.detach().clone() if device is None else t.detach().to(device, copy=True), value)

    @contextlib.contextmanager
    def double(self) -> Iterator[Any]:
        """A stand-in for the wrapper."""
        wrapper = self.call.wrapper
        with contextlib.ExitStack() as stack:
            if self.is_blank:
                for context in (undisturbed(), unnoticed(*wrapper.modules()), torch.no_grad()):
                    stack.enter_context(context)
                double = _blank_stand_in(wrapper)
            else:
                double = stack.enter_context(probing(wrapper))
            for module in double.modules():
                _make_rows_independent(module)
            yield double

    def _random_state(self) -> list[Any]:
        on_gpus = [] if self.is_blank else torch.cuda.get_rng_state_all()
        states: list[Any] = [state.tolist() for state in (torch.get_rng_state(), *on_gpus)]
        if numpy := sys.modules.get("numpy"):
            _, key, position, *_ = numpy.random.get_state()
            states += [key.tolist(), position]
        return [*states, random.getstate()]


def cut_tensors(value: Any, gpus: int, dim: int) -> list[Any]:
    """A value for each replica, with every tensor in it cut along one dimension."""
    first = first_tensor(value)
    count = gpus if first is None else len(chunk(first.shape[dim], gpus))

    def share(replica: int) -> Any:
        return map_tensors(lambda tensor: tensor.chunk(gpus, dim)[replica], value)

    return list(map(share, range(count)))


def _make_rows_independent(module: nn.Module) -> None:
    """Turn off dropout and batch statistics. `eval()` would also change which branch `forward` takes."""
    if isinstance(module, nn.modules.batchnorm._BatchNorm | nn.modules.dropout._DropoutNd):
        module.training = False
    for name, value in vars(module).items():
        if "dropout" in name and type(value) is float:
            vars(module)[name] = 0.0


def _blank_stand_in(module: nn.Module) -> nn.Module:
    hollow = object.__new__(type(module))
    vars(hollow).update(vars(module), _modules={}, _buffers={})
    double = stand_in(hollow)
    for name, value in vars(module).items():
        if isinstance(value, torch.Tensor) or name in ("_parameters", "_buffers", "_flat_weights"):
            vars(double)[name] = map_tensors(blank, dict(value) if isinstance(value, dict) else value)
    double._modules = {name: m if m is None else _blank_stand_in(m) for name, m in module._modules.items()}
    return double
