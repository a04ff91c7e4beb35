"""Doubles of the user's variables, on which a step can run again, gradients and all, without being noticed."""

import copy
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from nbguard.scene.isolation import stand_in
from nbguard.scene.kinds import is_a, is_module, is_tensor, unwrapped
from nbguard.scene.notebook import is_users, vars_of

_LONGEST_COPIED = 1_000


class CannotReplay(Exception):
    """Running this code again could be noticed."""


class Doubles:
    def __init__(self, namespace: dict[str, Any], *, on_cpu: bool = False) -> None:
        self.namespace, self._on_cpu = namespace, on_cpu
        self.globals: dict[str, Any] = {}
        self.parameters: list[Tensor] = []  # the doubles that collect gradients
        self._made: dict[int, tuple[Any, Any]] = {}  # by the original's id, which the pair keeps taken
        self._layers: dict[int, nn.Module] = {}
        self._originals: dict[int, Any] = {}

    def original(self, double: object) -> Any:
        return self._originals.get(id(double))

    def scope(self, variables: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
        """The variables, with a double for each of those named. Doubled functions see doubled globals."""
        for name, value in self.namespace.items():
            self.globals[name] = self.of(value) if name in names else value
        return {name: self.of(value) if name in names else value for name, value in variables.items()}

    def of(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # ends a cycle
            self._made[id(value)] = value, self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if is_tensor(value):
            return self._tensor(value)
        if is_module(value):
            return self._module(unwrapped(value))
        if kind in (list, tuple, dict) and len(value) > _LONGEST_COPIED:
            return copy.copy(value)
        if kind in (list, tuple):
            return kind(map(self.of, value))
        if kind is dict or is_a(value, "transformers.BatchEncoding"):
            return kind({key: self.of(item) for key, item in value.items()})
        if kind is FunctionType and value.__globals__ is self.namespace:
            double = FunctionType(value.__code__, self.globals, value.__name__, value.__defaults__, value.__closure__)
            double.__kwdefaults__ = value.__kwdefaults__
            return double
        if is_users(kind) and vars_of(value) and kind.__new__ is object.__new__:  # type: ignore[comparison-overlap]
            double = object.__new__(kind)
            vars(double).update({name: self.of(part) for name, part in vars_of(value).items()})
            return double
        return value

    def _tensor(self, tensor: Tensor) -> Tensor:
        if not tensor.requires_grad:
            tensor = tensor.cpu() if self._on_cpu else tensor
            # One from `inference_mode`, as Lightning's validation makes, could not be used with gradients.
            return tensor.clone() if tensor.is_inference() else tensor
        double = tensor.detach().requires_grad_()
        if tensor.is_leaf:
            self.parameters.append(double)
        return double

    def _module(self, model: nn.Module) -> nn.Module:
        known = set(self._layers)
        double = stand_in(model, self._layers)
        for layer in model.modules():
            if id(layer) not in known:
                self._detach(layer, self._layers[id(layer)])
        return double

    def _detach(self, layer: nn.Module, double: nn.Module) -> None:
        self._originals[id(double)] = layer
        own = vars(double)
        own["_parameters"] = {name: self.of(weight) for name, weight in layer._parameters.items()}
        own.update({name: self.of(part) for name, part in own.items() if name[0] != "_" and not callable(part)})
        if "forward" in own:  # Accelerate's mixed precision: a wrapper that is bound to the original
            del own["forward"]
        if is_a(layer, "lightning.LightningModule", "pytorch_lightning.LightningModule"):
            own["log"] = own["log_dict"] = lambda *args, **kwargs: None
