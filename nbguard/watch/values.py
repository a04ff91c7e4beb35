"""Keep bad ids, class labels and probabilities from a GPU's kernels, where they would ruin the CUDA context.

Reading a value from a GPU makes Python wait for it. So in the training loop a bad value is replaced by a harmless one
on the device, and the flags that say whether that happened are read once, before any weight changes. On the CPU
nothing is needed: the operation raises an ordinary error by itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nbguard.scene.lookups import Lookup
from nbguard.scene.losses import CLASS_LOSSES, LossCall
from nbguard.scene.moments import Moment
from nbguard.watch.model_calls import MOST_VALUES_HELD
from nbguard.watch.seams import Function, Seams

MOST_UNREAD = 256


@dataclass(eq=False)
class _Gather:
    index: Tensor
    dim: int
    size: int


@dataclass(eq=False)
class Suspect:
    """Values that were made harmless on their way to a kernel, in case any was out of range."""

    is_bad: Tensor
    evidence: Lookup | LossCall | _Gather
    moment: Moment

    @property
    def values_held(self) -> int:
        parts = vars(self.evidence).items()
        return sum(part.numel() for name, part in parts if isinstance(part, Tensor) and name != "weight")

    def as_evidence(self) -> dict[str, object]:
        """Under the name by which a scene knows it."""
        if isinstance(self.evidence, _Gather):
            return {}
        return {"lookup" if isinstance(self.evidence, Lookup) else "loss_call": self.evidence}

    def error(self) -> Exception:
        """What the CPU would have raised."""
        evidence = self.evidence
        if isinstance(evidence, Lookup):
            return IndexError("index out of range in self")
        if isinstance(evidence, _Gather):
            index = int(evidence.index[_outside(evidence.index, evidence.size)][0])
            return RuntimeError(
                f"index {index} is out of bounds for dimension {evidence.dim} with size {evidence.size}"
            )
        target = evidence.target
        if evidence.function in CLASS_LOSSES:
            bad = _outside(target, evidence.classes) & (target != evidence.ignore_index)
            return IndexError(f"Target {int(target[bad][0])} is out of bounds.")
        assert evidence.scores is not None
        which = "input" if _is_no_probability(evidence.scores).any() else "target"
        return RuntimeError(f"all elements of {which} should be between 0 and 1")


def _outside(indices: Tensor, size: int) -> Tensor:
    return (indices < 0) | (indices >= size)


def _is_no_probability(values: Tensor) -> Tensor:
    return ~((values >= 0) & (values <= 1))


def _halved_at(values: Tensor, bad: Tensor) -> Tensor:
    """Saves nothing for backward: checkpointing counts what is saved, and recomputes in an unwatched thread."""
    harmless = values.clone()
    with torch.no_grad():
        harmless.masked_fill_(bad, 0.5)
    return harmless


def _is_on_gpu(values: Any) -> bool:
    return isinstance(values, Tensor) and values.is_cuda


def _are_indices(values: Any) -> bool:
    return isinstance(values, Tensor) and values.is_cuda and values.dtype in (torch.int64, torch.int32)


class ValueGuard:
    """`outer_moment` gives the call of the wrapper when asked from a replica's thread, and else None."""

    def __init__(self, on_fault: Callable[[Suspect], None], outer_moment: Callable[[], Moment | None]) -> None:
        self._on_fault, self._outer_moment = on_fault, outer_moment
        self.unread: list[Suspect] = []
        self.has_noted = False  # until it has, as in a run on the CPU, it need not be told of batches and steps
        self._is_urgent = False
        self._since_batch: set[int] = set()
        self._training_routes: set[int] = set()

    def install(self, seams: Seams) -> None:
        seams.wrap(functional, "embedding", self._embedding)
        seams.wrap(functional, "embedding_bag", self._embedding)
        seams.wrap(torch, "gather", self._gather)
        seams.wrap(Tensor, "gather", self._gather)
        for name in CLASS_LOSSES:
            seams.wrap(functional, name, self._class_loss)
        seams.wrap(functional, "binary_cross_entropy", self._probability_loss)

    # Each calls torch before it notes the suspect. If shapes or types are wrong, torch's error is the one that counts,
    # and the range that the values were held against may be the wrong one.

    def _embedding(self, lookup: Function, input: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
        if not (_are_indices(input) and isinstance(weight, Tensor) and weight.dim() == 2 and not input.is_nested):
            return lookup(input, weight, *args, **kwargs)
        bad = _outside(input, len(weight))
        result = lookup(input.masked_fill(bad, 0), weight, *args, **kwargs)
        self._note(Suspect(bad.any(), Lookup(input, weight), Moment.now()))
        return result

    def _gather(self, gather: Function, /, *args: Any, **kwargs: Any) -> Any:
        """BERT and RoBERTa gather by position before they look a position up, and label smoothing gathers by label."""
        given: dict[str, Any] = {**dict(zip(("input", "dim", "index"), args, strict=False)), **kwargs}
        source, dim, index = (given.setdefault(name, None) for name in ("input", "dim", "index"))
        is_plain = _are_indices(index) and isinstance(source, Tensor) and not source.is_nested and type(dim) is int
        if not (is_plain and -source.dim() <= dim < source.dim() and source.numel()):
            return gather(*args, **kwargs)
        # An index is often expanded over a wide dimension, which a plain copy would fill in.
        stored = index[tuple(slice(None if stride else 1) for stride in index.stride())]
        bad = _outside(stored, source.shape[dim])
        harmless = stored.masked_fill(bad, 0).expand(index.shape)
        if "index" in kwargs:
            result = gather(*args, **{**kwargs, "index": harmless})
        else:
            result = gather(*args[:2], harmless, *args[3:], **kwargs)
        self._note(Suspect(bad.any(), _Gather(stored, dim % source.dim(), source.shape[dim]), Moment.now()))
        return result

    def _class_loss(self, loss: Function, input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if not (_are_indices(target) and isinstance(input, Tensor) and input.dim()):
            return loss(input, target, *args, **kwargs)
        ignored = kwargs.get("ignore_index", args[2] if len(args) > 2 else -100)
        call = LossCall(loss.__name__, tuple(input.shape), target, None, ignored)
        bad = _outside(target, call.classes) & (target != ignored)
        result = loss(input, target.masked_fill(bad, 0), *args, **kwargs)
        self._note(Suspect(bad.any(), call, Moment.now()))
        return result

    def _probability_loss(self, loss: Function, input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if not all(_is_on_gpu(one) and one.is_floating_point() for one in (input, target)):
            return loss(input, target, *args, **kwargs)
        bad_input, bad_target = _is_no_probability(input), _is_no_probability(target)
        result = loss(_halved_at(input, bad_input), _halved_at(target, bad_target), *args, **kwargs)
        call = LossCall(loss.__name__, tuple(input.shape), target.detach(), input.detach())
        self._note(Suspect(bad_input.any() | bad_target.any().to(input.device), call, Moment.now()))
        return result

    def _note(self, suspect: Suspect) -> None:
        outer = self._outer_moment()
        route = (outer or suspect.moment).route
        self.has_noted = True
        self._since_batch.add(route)
        self.unread.append(replace(suspect, moment=suspect.moment.inside(outer)) if outer else suspect)
        # Only code that is known to end in an optimizer's step can wait for it. Evaluation's results are used at once.
        self._is_urgent |= route not in self._training_routes or len(self.unread) > MOST_UNREAD
        if outer is None:
            self.read_if_urgent()

    def read_if_urgent(self) -> None:
        if self._is_urgent:
            self.read()

    def flags(self) -> list[Tensor]:
        return [suspect.is_bad for suspect in self.unread]

    def read(self) -> None:
        if self.unread:
            self.settle(any(read_sums(self.flags())))

    def settle(self, any_is_bad: bool) -> None:
        """Act on the flags, which the caller has read."""
        suspects, self.unread, self._is_urgent = self.unread, [], False
        if any_is_bad:
            bad = [suspect for suspect in suspects if suspect.is_bad]
            self._on_fault(next(filter(Suspect.as_evidence, bad), bad[0]))  # a table or a loss tells more than a gather

    def new_batch(self, *, ends_in_step: bool) -> None:
        """The flags can wait for an optimizer's step, unless many accumulated batches' evidence would fill the GPU."""
        if not ends_in_step or sum(suspect.values_held for suspect in self.unread) > MOST_VALUES_HELD:
            self.read()
        self._since_batch.clear()

    def stepped(self) -> None:
        if len(self._training_routes) < 10_000:
            self._training_routes |= self._since_batch
        self._since_batch.clear()


def read_sums(*groups: Sequence[Tensor | float]) -> list[float]:
    """The sum of each group of numbers and one-element tensors, with a single wait for all those on GPUs."""
    sums, on_gpus = [0.0] * len(groups), []
    for index, group in enumerate(groups):
        for value in group:
            if not isinstance(value, Tensor):
                sums[index] += value
            elif value.is_cpu:
                sums[index] += value.item()
            else:
                on_gpus.append((index, value))
    if on_gpus:
        device = on_gpus[0][1].device
        numbers = torch.stack([value.reshape(()).to(device, torch.float32) for _, value in on_gpus]).tolist()
        for (index, _), number in zip(on_gpus, numbers, strict=True):
            sums[index] += number
    return sums
