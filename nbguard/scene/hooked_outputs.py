"""A forward hook that runs on every replica, and what it kept, which the failing line then read."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

from nbguard.scene.code_search import CodeSearch, own_names
from nbguard.scene.device_errors import is_device_mismatch
from nbguard.scene.kinds import is_a, is_tensor
from nbguard.scene.nested import leaves
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site, called_name
from nbguard.scene.values import UNKNOWN, evaluate

_ABOUT_ROWS = ("size", "shape", "length", "samples", "out of bounds", "Size")
_ABOUT_NOTHING = ("NoneType", "has no attribute")


@dataclass(eq=False)
class HookedOutput:
    wrapper: "nn.DataParallel[Any]"
    layer: str  # as `named_modules` of the model calls it
    hook: Site
    read: Site
    kept: list[Any]  # tensors or arrays
    is_overwritten: bool  # or else appended to

    @classmethod
    def find(cls, scene: Scene) -> "HookedOutput | None":
        is_plausible = is_device_mismatch(scene.message) or scene.says(*_ABOUT_ROWS, *_ABOUT_NOTHING)
        if not (is_plausible or type(scene.error) is AssertionError) or scene.device_is_lost:
            return None
        search = scene.shared(CodeSearch)
        for wrapper in [scene.replica_call.wrapper] if scene.replica_call else search.wrappers:
            found = (one for one in cls._read_by_failure(search, wrapper) if one._explains(scene))
            if first := next(found, None):
                return first
        return None

    @classmethod
    def _read_by_failure(cls, search: CodeSearch, wrapper: "nn.DataParallel[Any]") -> Iterator["HookedOutput"]:
        scene = search.scene
        hooks = list(users_hooks(scene, wrapper.module))
        sources = search.failing_expressions() if hooks else []
        reads = [site for source in sources for site in source.find((ast.Name, ast.Attribute, ast.Subscript))]
        for layer, function, hook in hooks:
            for target, place, is_overwritten in _places(function, hook):
                kept = [leaf for _, leaf in leaves(place) if is_a(leaf, "torch.Tensor", "numpy.ndarray")]
                for site in reads:
                    is_same = _is_in(search.value(site), place, kept) and kept
                    is_on_replica = (
                        scene.replica_call
                        and isinstance(target, ast.Attribute)
                        and target.attr == getattr(site.node, "attr", None)
                    )
                    if is_same or is_on_replica:
                        yield cls(wrapper, layer, hook, site, kept, is_overwritten)

    def _explains(self, scene: Scene) -> bool:
        devices = {tensor.device for tensor in self.kept if is_tensor(tensor) and tensor.is_cuda}
        if is_device_mismatch(scene.message):
            return bool(devices - {self.wrapper.src_device_obj}) or (scene.replica_call is not None and bool(devices))
        if scene.replica_call or not self.kept:
            return scene.replica_call is not None and scene.says(*_ABOUT_NOTHING)
        around = self.read.source.parents[self.read.node]
        is_picked = isinstance(self.read.node, ast.Subscript) or getattr(around, "attr", "") == "pop"
        if not (self.is_overwritten or is_picked or isinstance(around, ast.Subscript)):
            return False
        # One replica's rows against the whole batch's, perhaps added up over several batches.
        sizes = {int(number) for number in re.findall(r"\d+", scene.message)[:40]} - {0}
        gpus = len(self.wrapper.device_ids)
        is_share = any(len(one) in sizes for one in self.kept if one.ndim)
        is_share = is_share or any(abs(whole / part - gpus) <= gpus / 4 for part in sizes for whole in sizes)
        return is_share or (type(scene.error) is AssertionError and not sizes)


def users_hooks(scene: Scene, model: nn.Module) -> Iterator[tuple[str, Any, Site]]:
    """Each forward hook that the user wrote: its layer's name, the function and its code."""
    search = scene.shared(CodeSearch)
    registered = [  # the code may have removed these again by now
        (search.value(call.at(call.node.func.value)), search.value(call.at(call.node.args[0])))
        for call in search.find(ast.Call)
        if getattr(call.node.func, "attr", None) == "register_forward_hook" and call.node.args
    ]
    for name, module in model.named_modules():
        removed = (hook for layer, hook in registered if layer is module and hook is not UNKNOWN)
        for hook in list(module._forward_hooks.values()) or removed:
            function = getattr(hook, "func", hook)
            site = scene.notebook.definition(function)
            if site is None and callable(function) and (site := scene.notebook.definition(type(function).__call__)):
                function = function.__call__
            if site and not site.source.is_library:
                yield name, function, site


def _places(function: Any, hook: Site) -> Iterator[tuple[ast.AST, Any, bool]]:
    """Each container or variable that a hook writes to: its expression, its value, and whether it is overwritten."""
    variables = {**hook.source.globals, **dict.fromkeys(own_names(hook), UNKNOWN)}
    plain = getattr(function, "__func__", function)
    variables |= {n: c.cell_contents for n, c in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True)}
    if hasattr(function, "__self__"):
        variables[plain.__code__.co_varnames[0]] = function.__self__
    for site in hook.find((ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
        match site.node:
            case ast.Subscript(ctx=ast.Store(), value=holder, slice=key) if "device" not in ast.unparse(key):
                yield holder, evaluate(holder, variables), True
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                yield site.node, evaluate(site.node, variables), True
            case ast.Call(
                func=ast.Attribute(value=holder, attr="append" | "extend" | "update" | "__setitem__" | "add")
            ):
                holder = getattr(holder, "value", holder) if isinstance(holder, ast.Subscript) else holder
                yield holder, evaluate(holder, variables), called_name(site.node) in ("update", "__setitem__")


def _is_in(value: Any, place: Any, kept: list[Any]) -> bool:
    return value is not UNKNOWN and (value is place or any(value is tensor for tensor in kept))
