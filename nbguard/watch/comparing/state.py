"""What a forward pass leaves on the model: attributes that it sets, and buffers and weights that it changes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nbguard.integrations.modules import own_buffers, own_weights, plain_attributes
from nbguard.live.kinds import is_tensor
from nbguard.live.nested import leaves
from nbguard.live.objects import is_users
from nbguard.trial.tensors import plain_tensors
from nbguard.watch.comparing.recording import DEPTH
from nbguard.watch.comparing.values import Value, distance

Name = tuple[str, str]  # of a module, and of its attribute
State = dict[Name, list[Any]]  # the numbers, strings and tensors in each


class StateWatch:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._before = {name: (held, _contents(held) if is_buffer else None) for name, held, is_buffer in self._held()}
        self._sums = self._weight_sums()

    def changed(self) -> State:
        """A list that is appended to does not count: the replicas share it with the original."""
        found = {}
        written = {name for name, sums in self._weight_sums().items() if sums != self._sums.get(name)}
        for name, held, _ in self._held():
            old, contents = self._before.get(name, (None, None))
            is_changed = not is_same(contents, _contents(held), 0.0) if contents else held is not old
            if (is_changed or name in written) and (now := _contents(held)):
                found[name] = now
        return found

    def _weight_sums(self) -> dict[Name, list[float]]:
        """Weights are too large to keep."""
        layers = self.model.named_modules()
        return {(path, name): _sums(held) for path, layer in layers for name, held in own_weights(layer).items()}

    def _held(self) -> Iterator[tuple[Name, Any, bool]]:
        """A library's modules keep caches in their attributes, so only their saved buffers count."""
        for path, layer in self.model.named_modules():
            is_own = is_users(type(layer))
            yield from (((path, name), held, True) for name, held in own_buffers(layer, saved_only=not is_own).items())
            others = {**own_weights(layer), **(plain_attributes(layer) if is_own else {})}
            yield from (((path, name), held, False) for name, held in others.items() if name != "training")


def _sums(weight: Tensor) -> list[float]:
    with plain_tensors():
        if not weight.is_floating_point() or weight.element_size() < 2 or weight.layout is not torch.strided:
            return []
        values = weight.detach()
        return [] if values.is_meta else torch.stack([values.sum(), values.norm()]).nan_to_num().tolist()


def _contents(held: Any) -> list[Any]:
    found = (leaf for _, leaf in leaves(held) if is_tensor(leaf) or type(leaf) in (int, float, bool, str))
    return [Value.of(leaf, DEPTH) if is_tensor(leaf) else leaf for leaf in found]


def is_same(one: list[Any], other: list[Any], tolerance: float) -> bool:
    return len(one) == len(other) and all(_is_same(*pair, tolerance) for pair in zip(one, other, strict=True))


def _is_same(one: Any, other: Any, tolerance: float) -> bool:
    if not isinstance(one, Value) or not isinstance(other, Value):
        return bool(one == other)
    if one.sample is None or other.sample is None:
        return True
    return one.shape == other.shape and distance(one.sample, other.sample) <= tolerance
