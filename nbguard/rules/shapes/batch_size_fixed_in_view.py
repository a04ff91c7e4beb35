"""A `view` or `reshape` has the batch size written into it, and a batch of another size arrives.

`view` never drops or adds values: it only regroups them. With the batch size fixed, a short batch is regrouped into
the wrong number of rows, each made of pieces of several samples:

    x.view(32, -1)   a full batch   [32, 4, 16]   becomes [32, 64]
                     the last one   [11, 4, 16]   becomes [32, 22]

The error then comes from the next layer, whose size is right, and only at the end of an epoch. Take the batch size
from the tensor itself, with `x.flatten(1)` or `x.view(x.size(0), -1)`.
"""

import ast

from nbguard.patching.errors import attempts, first_of
from nbguard.patching.next_cell import NextCell
from nbguard.patching.syntax import operand
from nbguard.patching.tried_edits import TriedEdits
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, counted
from nbguard.rules.shapes._evidence import RESHAPES, failed_replay, finish, shapes_figure, spelt
from nbguard.rules.shapes._last_batch import describe_batch, drop_last_batch, size_arguments, use_real_rows
from nbguard.scene.operations import Operation
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site, called_name
from nbguard.scene.step_replay import Step

_SYMPTOMS = ("is invalid for input of size", "cannot be multiplied", "batch_size", "must match the size", "arget size")


def check(scene: Scene) -> Finding | None:
    if not scene.says(*_SYMPTOMS, "channels instead", "must be equal to input_size") or scene.replica_call:
        return None
    step, done = scene.shared(failed_replay) or (None, None)
    if step is None or done is None:
        return None
    rows = _batch_rows(scene, done.operations)
    for view in done.operations if rows else ():
        if (size := _fixed_size(scene, view, rows)) is not None:
            return _finding(scene, step, view, size, rows)
    return None


def _batch_rows(scene: Scene, operations: list[Operation]) -> int:
    leading = [op.inputs[0][0] for op in operations if op.inputs and op.inputs[0] and op.name != "__getitem__"]
    epoch = scene.feed.epoch if scene.feed else None
    return next((size for size in leading if epoch is None or size in epoch.sizes), 0)


def _fixed_size(scene: Scene, view: Operation, rows: int) -> Site | None:
    """The first size of a reshape, if it is some batch size but not this batch's."""
    if view.name not in RESHAPES or len(view.numbers) < 2 or view.numbers[0] in (-1, rows):
        return None
    if view.site is None or called_name(view.site.node) not in RESHAPES or not size_arguments(view.site):
        return None
    size, fixed = size_arguments(view.site)[0], view.numbers[0]
    if not isinstance(size.node, ast.Name | ast.Attribute | ast.Constant) or view.inputs[0][0] % rows:
        return None
    is_batch_size = any(feed.batch_size == fixed for feed in scene.feeds)
    is_named_so = "batch" in size.text.lower() or size.text.lower().rpartition(".")[2] in ("bs", "b", "bsz")
    is_stride = any(call.node.args[-1:] and call.at(call.node.args[-1]).text == size.text for call in _strides(scene))
    return size if is_batch_size or is_named_so or is_stride else None


def _strides(scene: Scene) -> list[Site]:
    """The calls by which a loop with no loader cuts its batches."""
    return [call for part in scene.running_code for call in part.calls("range", "split") if not scene.feed]


def _finding(scene: Scene, step: Step, view: Operation, size: Site, rows: int) -> Finding:
    assert view.site is not None
    fixed, given = view.numbers[0], view.inputs[0]
    batches, facts = describe_batch(scene, rows)
    call = f"{view.name}({', '.join(part.text for part in size_arguments(view.site))})"
    outcome = f"regroups {spelt(given)} as {spelt(view.output)}, mixing samples" if view.output else None
    edit = first_of(lambda: _infer_size(scene, step, view, size, rows), lambda: _measure(scene, step, size, rows))
    return Finding(
        title=f"{code(call)} fixes the batch size at {fixed:,}, and this batch has {counted(rows, 'row')}",
        cause=f"{batches}. {code(call)} still asks for {fixed:,}, so it "
        f"{outcome or f'cannot regroup {spelt(given)}'}. The layers' sizes are not at fault.",
        facts={**facts, "fixed_size": fixed, "expression": size.text, "input_shape": list(given)},
        patches=attempts(lambda: edit, lambda: drop_last_batch(scene, rows)),
        advice=None
        if edit
        else f"Write the tensor's own batch size, as in `x.size(0)`, in place of {code(size.text)}.",
        location=view.site.location,
        figure=shapes_figure(("before", given, ()), (f"after {view.name}", view.output or view.numbers, (0,))),
    )


def _infer_size(scene: Scene, step: Step, view: Operation, size: Site, rows: int) -> Patch:
    """Mend this call, and every other that begins with the same expression."""
    assert view.site is not None
    tried = TriedEdits(NextCell(scene))
    calls = [call for part in scene.running_code for call in part.calls(*RESHAPES, nested=False)]
    alike = [call for call in calls if [first.text for first in size_arguments(call)[:1]] == [size.text]]
    for call in dict.fromkeys([view.site, *alike]):
        first, *others = size_arguments(call)
        tensor, texts = call.at(call.node.func.value), [other.text for other in others]
        if "-1" not in texts:
            tried.replace(first, "-1")
        elif isinstance(tensor.node, ast.Name) and tensor.text != "torch":
            tried.replace(first, f"{tensor.text}.size(0)")
        elif texts == ["-1"]:
            flat = f"torch.flatten({call.at(call.node.args[0]).text}, 1)" if tensor.text == "torch" else None
            tried.replace(call, flat or f"{operand(tensor)}.flatten(1)")
    return _checked(tried, step, rows)


def _measure(scene: Scene, step: Step, size: Site, rows: int) -> Patch:
    tried = TriedEdits(NextCell(scene))
    use_real_rows(tried, size.scope, size.text, rows)
    return _checked(tried, step, rows)


def _checked(tried: TriedEdits, step: Step, rows: int) -> Patch:
    tried.replay(step)
    checked = f"the batch of {rows:,} now runs through the model"
    return finish(tried.cell, "Take the batch size from the tensor", "Every row is used.", checked)
