"""Work out again the arguments of a call that has returned, such as `model(x.to(device), **extras)`."""

import ast
import copy
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from nbguard.scene.kinds import is_a, is_tensor
from nbguard.scene.nested import leaves, map_tensors
from nbguard.scene.tracing import Use
from nbguard.scene.values import UNKNOWN, evaluate

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# Methods of tensors and containers, and functions of torch, that change nothing and cannot index out of range.
_PURE = frozenset(
    {
        *("to", "cuda", "cpu", "float", "double", "half", "long", "int", "bool", "type", "type_as", "contiguous"),
        *("detach", "clone", "view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t"),
        *("expand", "repeat", "size", "sum", "mean", "eq", "ne", "tolist", "item", "items", "values", "keys", "get"),
        *("cat", "stack", "tensor", "as_tensor", "from_numpy", "zeros", "ones", "zeros_like", "ones_like", "arange"),
        *("full", "eye", "triu", "tril", "randn", "rand", "randn_like", "rand_like", "flip", "device"),
    }
)
_BUILTINS = (len, list, tuple, dict, zip, int, float, bool, range, min, max)
_PLAIN = (int, float, str, bool, type(None), slice, torch.device, torch.dtype)


def blank(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of the same shape on the CPU, made without reading a value."""
    return torch.ones((), dtype=tensor.dtype).expand(tensor.shape)


def arguments_of(call: Use, *, shapes_only: bool = False) -> Arguments | None:
    """The call's arguments from today's variables, or None if getting them would run the user's code.

    With `shapes_only`, blank tensors stand for the real ones and no device is touched.
    """
    node = copy.deepcopy(call.site.node)
    node.func = ast.Constant(None)
    reader = _Substitution(call.frame.variables, node, shapes_only)
    try:
        reader.generic_visit(node)
        node.func = reader.name_for(lambda *args, **kwargs: (args, kwargs))
        with torch.no_grad():
            found: Arguments = eval(ast.unparse(node), reader.scope)
    except Exception:
        return None
    return found


class _Substitution(ast.NodeTransformer):
    """Replaces each variable by its value, and raises on anything but plain data and pure operations on it."""

    def __init__(self, variables: Mapping[str, Any], call: ast.Call, shapes_only: bool) -> None:
        self.variables, self.shapes_only = variables, shapes_only
        self.own = {n.id for n in ast.walk(call) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        self.scope: dict[str, Any] = {"__builtins__": {}}

    def name_for(self, value: Any) -> ast.Name:
        name = f"_value_{len(self.scope)}"
        self.scope[name] = value
        return ast.Name(name, ast.Load())

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Lambda | ast.NamedExpr | ast.Await):
            raise LookupError
        is_own = any(isinstance(inner, ast.Name) and inner.id in self.own for inner in ast.walk(node))
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not is_own:
            value = evaluate(node, self.variables)
            if value is not UNKNOWN or isinstance(node, ast.Name):
                return self.name_for(self._plain(value))
        return self.generic_visit(node)

    def _call(self, node: ast.Call) -> Any:
        function = evaluate(node.func, self.variables)
        if any(function is builtin for builtin in _BUILTINS):
            node.func = self.name_for(function)
        elif isinstance(node.func, ast.Attribute) and node.func.attr in _PURE:
            node.func.value = self.visit(node.func.value)
            if self.shapes_only and node.func.attr in ("to", "cuda"):
                return node.func.value
        else:
            raise LookupError
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _plain(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value is torch:
            return value
        if is_a(value, "transformers.BatchEncoding", "transformers.BatchFeature"):
            value = dict(value)
        for _, leaf in leaves(value):
            is_data = isinstance(leaf, _PLAIN) or type(leaf) in (list, tuple) or type(leaf).__module__ == "numpy"
            if not (is_data or is_tensor(leaf)):
                raise LookupError
        return map_tensors(blank, value) if self.shapes_only else value
