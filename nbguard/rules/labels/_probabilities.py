"""An input of binary cross-entropy that is no probability, and what the model does just before the loss."""

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from nbguard.rules.labels._classes import output_layers
from nbguard.scene.batch_fields import last_binding, value_at
from nbguard.scene.kinds import is_module, unwrapped
from nbguard.scene.loss_sites import LossSite, loss_sites
from nbguard.scene.losses import PROBABILITY_LOSSES
from nbguard.scene.scene import Scene
from nbguard.scene.slabs import Array, as_array
from nbguard.scene.source import Site, called_name

_RESHAPES = ("view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "float", "to")
_PASSIVE = (nn.Flatten, nn.Unflatten, nn.Identity)
_SCORING = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd)


@dataclass(eq=False)
class Probabilities:
    scene: Scene
    site: LossSite | None
    values: Array | None  # by row of the batch; None once the GPU is lost

    @classmethod
    def find(cls, scene: Scene) -> "Probabilities | None":
        call = scene.loss_call
        if not (scene.device_is_lost or (call and call.function in PROBABILITY_LOSSES)):
            return None
        site = next((site for site in scene.shared(loss_sites) if site.function in PROBABILITY_LOSSES), None)
        if call is None:
            return cls(scene, site, None) if site else None
        values = as_array(call.scores)
        if values is None or ((values >= 0) & (values <= 1)).all() or not scene.says("between 0 and 1"):
            return None
        return cls(scene, site, values.reshape(len(values) if values.ndim else 1, -1))

    @property
    def has_nan(self) -> bool:
        return self.values is not None and bool(np.isnan(self.values).any())

    @property
    def bad_positions(self) -> list[int]:
        if self.values is None:
            return []
        positions: list[int] = np.flatnonzero(~((self.values >= 0) & (self.values <= 1)).all(1)).tolist()
        return positions

    @property
    def name(self) -> str:
        """The loss as the user knows it."""
        is_function = self.site is not None and self.site.settings == self.site.call
        return "`binary_cross_entropy`" if is_function else "`BCELoss` (`binary_cross_entropy`)"

    @property
    def span(self) -> str:
        """ "-0.31 to 0.52"."""
        return "" if self.values is None else f"{np.nanmin(self.values):.3g} to {np.nanmax(self.values):.3g}"

    @cached_property
    def last_step(self) -> Any:
        return last_step(self.scene, self.site.scores) if self.site else None

    @property
    def are_raw_scores(self) -> bool:
        return is_scoring(self.last_step)


def is_scoring(step: Any) -> bool:
    """Whether this is a layer, or a dot product, whose results can be any number."""
    if isinstance(step, Site):
        return isinstance(step.node, ast.BinOp) and isinstance(step.node.op, ast.MatMult)
    return isinstance(step, _SCORING)


def last_step(scene: Scene, site: Site, depth: int = 0) -> Any:
    """The layer, or else the expression, that last changed the values of an expression; None if unknown."""
    node = site.node
    if depth > 12:
        return None
    if isinstance(node, ast.Name):
        target = last_binding(site)
        is_plain = target and isinstance(target.statement.node, ast.Assign) and target.parent == target.statement
        return last_step(scene, site.at(target.statement.node.value), depth + 1) if target and is_plain else None
    if isinstance(node, ast.Subscript):
        return last_step(scene, site.at(node.value), depth + 1)
    if called_name(node) in _RESHAPES and isinstance(node.func, ast.Attribute):
        return last_step(scene, site.at(node.func.value), depth + 1)
    if isinstance(node, ast.Attribute) and node.attr == "logits":
        return next(iter(output_layers(scene)[-1:]), None)
    if isinstance(node, ast.Call) and is_module(module := value_at(scene, site.at(node.func))):
        return _last_step_of(scene, unwrapped(module), depth + 1)
    return site


def _last_step_of(scene: Scene, module: Any, depth: int) -> Any:
    if type(module) is nn.Sequential:
        active = [layer for layer in module if not isinstance(layer, _PASSIVE)]
        return _last_step_of(scene, active[-1], depth + 1) if active else None
    forward = next((site for site in scene.definitions(module) if site.node.name == "forward"), None)
    if forward is None:
        return module
    returns = [site.at(site.node.value) for site in forward.find(ast.Return, nested=False) if site.node.value]
    return last_step(scene, returns[0], depth) if len(returns) == 1 else None
