"""Patches that join a loss to the weights again."""

import ast
from collections.abc import Iterator

import torch

from nbguard.patching.errors import CannotPatch
from nbguard.patching.next_cell import NextCell
from nbguard.patching.syntax import operand
from nbguard.patching.tried_edits import TriedEdits
from nbguard.report import Patch, Safety
from nbguard.scene.kinds import is_tensor
from nbguard.scene.operations import Operation
from nbguard.scene.source import Site, called_name
from nbguard.scene.step_code import reads, writes
from nbguard.scene.step_replay import Replay, Step

_THRESHOLDS = {"gt": ">", "__gt__": ">", "ge": ">=", "__ge__": ">="}
DECISIONS = {"argmax": "argmax", "max": "max", **_THRESHOLDS}
_CASTS = ("float", "long", "double")


def undo_cuts(step: Step, done: Replay, no_grad: Site | None = None) -> Patch:
    """Take out the one cut, or the few in a row, such as `torch.tensor(loss.item())`."""
    tried = TriedEdits(cell := NextCell(step.scene))
    cut = done.recorder.cut_behind(done.value)
    if no_grad is not None:
        if not any(isinstance(outer.node, ast.With) for outer in no_grad.ancestors()):
            raise CannotPatch("the function's other callers may count on no_grad")
        tried.replace(no_grad, f"{cell.imported('torch')}.enable_grad()")
    else:
        escapes = [op for op in done.operations if op.cuts_graph and op.name in ("item", "__float__")]
        copies = [op for op in done.operations if op.name == "tensor" and op.site]
        for operation in [cut] if cut else [*escapes, *(op for op in copies if _wraps(op, escapes))]:
            _undo(tried, operation)
        _keep_other_uses_detached(step, cell, cut)
    return _checked(tried, step, done, "Keep the graph from the model to the loss", "safe", same_loss=True)


def _wraps(copy: Operation, escapes: list[Operation]) -> bool:
    """Whether a `torch.tensor(…)` is made of numbers that were taken out of the graph."""
    assert copy.site is not None
    statements = [op.site.statement for op in escapes if op.site]
    return any(part == copy.site.statement or writes(part) & reads(copy.site) for part in statements)


def _undo(tried: TriedEdits, operation: Operation) -> None:
    site = operation.site
    match site.node if site else None:
        case ast.Attribute(attr="data", value=inner) if site:
            tried.replace(site, operand(site.at(inner)))
        case ast.Call(func=ast.Attribute(attr="detach" | "item", value=inner)) if site:
            tried.replace(site, operand(site.at(inner)))
        case ast.Call(func=ast.Name(id="float"), args=[inner]) if site:
            tried.replace(site, operand(site.at(inner)))
        case ast.Call(args=[inner, *_]) if site and operation.name == "tensor":
            is_list = isinstance(inner, ast.List | ast.ListComp) or len(operation.inputs) > 1 or bool(operation.output)
            is_list &= operation.inputs != [operation.output]
            tried.replace(site.at(site.node.func), "torch.stack" if is_list else "torch.as_tensor")
        case _:
            raise CannotPatch("the cut is not spelt out")


def _keep_other_uses_detached(step: Step, cell: NextCell, cut: Operation | None) -> None:
    """`numpy()` refuses a tensor that has a graph, and a list that keeps one would keep the graph."""
    if cut is None or cut.site is None:
        return
    names = set().union(*(writes(part) for part in step.statements if part.start >= cut.site.statement.start))
    for call in cut.site.scope.calls("numpy", nested=False):
        if reads(call) & names and not call.calls("detach") and call.statement not in step.statements:
            cell.replace(call, f"{call.at(call.node.func.value).text}.detach().numpy()")


def score_the_loss(step: Step, done: Replay, cut: Operation) -> Patch:
    """Give a classification loss the scores that the decisions were made from."""
    scores, losses = _scores_of(cut), list(_losses_after(done, cut))
    if cut.site is None or len(losses) != 1:
        raise CannotPatch("the decisions do not go into one call of a loss")
    tried, (loss, call) = TriedEdits(cell := NextCell(step.scene)), losses[0]
    target, name = call.argument("target", 1), scores.text
    if target is None or call.scope != scores.scope or scores.contains(target):
        raise CannotPatch("the loss is out of the scores' reach")
    if call.contains(scores):
        name = operand(scores)
    elif not isinstance(scores.node, ast.Name) or name in writes(scores.statement):
        name = cell.new_name("scores")
        tried.insert_before(scores, f"{name} = {scores.text}")
        tried.replace(scores, name)
    while called_name(target.node) in _CASTS and isinstance(target.node.func, ast.Attribute):
        target = target.at(target.node.func.value)
    function, text = _loss_for(cut, name, operand(target), loss)
    imported = cell.imported("torch.nn.functional", function)
    tried.replace(call, f"{imported}({text})")
    helpers = {imported: getattr(torch.nn.functional, function)}
    title = f"Compute the loss from the scores, with `{function}`"
    return _checked(tried, step, done, title, "changes-training", same_loss=False, helpers=helpers)


def _scores_of(cut: Operation) -> Site:
    site = cut.site
    match site.node if site else None:
        case ast.Compare(left=node) if site:
            return site.at(node)
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch")), args=[node, *_]) if site:
            return site.at(node)
        case ast.Call(func=ast.Attribute(value=node)) if site:
            return site.at(node)
    raise CannotPatch("the scores are not spelt out")


def _losses_after(done: Replay, cut: Operation) -> Iterator[tuple[Operation, Site]]:
    for operation in done.operations[done.operations.index(cut) :]:
        is_loss = operation.name.endswith(("_loss", "cross_entropy", "_with_logits"))
        if is_loss and operation.site and isinstance(operation.site.node, ast.Call):
            yield operation, operation.site


def _loss_for(cut: Operation, scores: str, target: str, old: Operation) -> tuple[str, str]:
    shape = cut.inputs[0]
    if cut.name in _THRESHOLDS:
        function = "binary_cross_entropy" + ("" if cut.source.startswith("Sigmoid") else "_with_logits")
        fitted = scores if shape == old.inputs[1] else f"{scores}.reshape_as({target})"
        return function, f"{fitted}, {target}.float()"
    if len(shape) > 2 and cut.output != (shape[0], *shape[2:]):
        scores += ".movedim(-1, 1)"
    target += ".squeeze(1)" if len(old.inputs[1]) == len(shape) else ""
    if cut.source.startswith("Softmax"):
        return "nll_loss", f"{scores}.clamp_min(1e-12).log(), {target}.long()"
    return "cross_entropy", f"{scores}, {target}.long()"


def _checked(
    tried: TriedEdits,
    step: Step,
    before: Replay,
    title: str,
    safety: Safety,
    *,
    same_loss: bool,
    helpers: dict[str, object] | None = None,
) -> Patch:
    loss = tried.replay(step, helpers).value
    if not (is_tensor(loss) and loss.requires_grad) or (same_loss and not torch.allclose(loss, before.value)):
        raise CannotPatch("the loss still has no gradient, or is another loss")
    effect = "The loss has the same value." if same_loss else "The loss is another one, with other values."
    checked = "the loss of the failing batch now reaches the weights"
    return tried.cell.patch(title, safety=safety, effect=effect, checked=checked)
