"""A weight is changed in place while autograd is recording.

A weight is a leaf of the graph: gradients are taken with respect to it. Autograd cannot record a change to a leaf, so
it refuses one. An update or an initialisation is not part of the model's computation, and belongs under `no_grad`:

    with torch.no_grad():
        w -= lr * w.grad

Do not write `w = w - lr * w.grad` instead. That makes a new tensor which is no leaf, and whose `grad` stays `None`.
"""

import ast

from torch import nn

from nbguard.patching.errors import attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.tried_edits import wrap_statement
from nbguard.report import Finding, Patch
from nbguard.report.wording import code
from nbguard.scene.autograd_graphs import leaves_behind, trained_by
from nbguard.scene.kinds import is_module, is_optimizer, is_tensor
from nbguard.scene.layer_calls import layer_calls
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site, called_name
from nbguard.scene.step_code import BACKWARD, base_name, changes_receiver, leading_to, reads, writes
from nbguard.scene.tracing import Use


def check(scene: Scene) -> Finding | None:
    frame = scene.frames[-1] if scene.says("leaf Variable that requires grad") and scene.frames else None
    if frame is None or not frame.is_users or frame.site is None:
        return None
    statement = frame.site.statement
    changed = _changed_weight(Use(statement, frame))
    if changed is None or _collects_results(scene, changed):
        return None
    weight = changed.site.text
    losses = statement.scope.calls(*BACKWARD, nested=False)
    is_computation = bool(scene.shared(layer_calls)) or any(statement in leading_to(call) for call in losses)
    patches = () if is_computation else attempts(lambda: _without_recording(scene, Use(statement, frame)))
    return Finding(
        title=f"{code(statement.text)} changes {code(weight)} in place while autograd is recording",
        cause=f"{code(weight)} is a leaf that requires grad, and autograd cannot record an in-place change to a leaf.",
        facts={"tensor": weight, "statement": statement.text[:120]},
        patches=patches,
        advice=None if patches else "Use `torch.no_grad()` to change the weight, or `clone()` it to compute from it.",
    )


def _changed_weight(statement: Use) -> Use | None:
    match statement.site.node:
        case ast.AugAssign(target=node) | ast.Assign(targets=[ast.Subscript() as node]):
            pass
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=node)) as call) if changes_receiver(call):
            if called_name(call) == "requires_grad_":
                return None
        case _:
            return None
    while isinstance(node, ast.Subscript) and not _is_weight(statement.at(node)):
        node = node.value
    return statement.at(node) if _is_weight(statement.at(node)) else None


def _is_weight(use: Use) -> bool:
    value = use.value
    return bool(is_tensor(value) and value.requires_grad and value.is_leaf)


def _collects_results(scene: Scene, changed: Use) -> bool:
    """Whether the leaf is no weight, but the start of a sum or a table of results that autograd has to record."""
    leaf, statement = changed.value, changed.site.statement
    is_trained = any(id(leaf) in trained_by(optimizer) for optimizer in scene.live(is_optimizer))
    if isinstance(leaf, nn.Parameter) or leaf.grad is not None or is_trained:
        return False
    paths = statement.find((ast.Name, ast.Attribute, ast.Subscript))
    values = [Use(path, changed.frame).value for path in paths if base_name(path.node) != changed.site.text]
    sources = [v for v in values if v is not leaf and (is_module(v) or (is_tensor(v) and v.requires_grad))]
    if not sources or id(leaf) in leaves_behind(sources):
        return False
    ends = [*statement.scope.calls(*BACKWARD, nested=False), *statement.scope.find(ast.Return, nested=False)]
    later = (end for end in ends if end.start > statement.start)
    return any(reads(part) & writes(statement) for end in later for part in (end, *leading_to(end)))


def _without_recording(scene: Scene, failed: Use) -> Patch:
    cell = NextCell(scene)
    later: list[Site] = [site for site in failed.site.block if site.start >= failed.site.start]
    for statement in (site for site in later if _changed_weight(Use(site, failed.frame))):
        wrap_statement(cell, statement, f"with {cell.imported('torch')}.no_grad():")
    effect = "The weight changes as written, and stays a leaf."
    return cell.patch("Make the change under `torch.no_grad()`", safety="safe", effect=effect, checked=None)
