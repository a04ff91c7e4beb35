"""The ways to make labels and classes agree: renumber, leave out, ignore, or add outputs."""

import ast
import os.path
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from nbguard.patching.anchors import anchor
from nbguard.patching.errors import CannotPatch, first_of
from nbguard.patching.next_cell import NextCell
from nbguard.patching.resizing import resize_layers, widen_views
from nbguard.patching.row_changes import change_fields, each_value, field_code, keep_rows
from nbguard.patching.syntax import operand
from nbguard.patching.trainers import starting_again
from nbguard.report import Patch
from nbguard.report.wording import code, counted, listed
from nbguard.rules.labels._classes import Labels, label_counters, output_layers
from nbguard.scene.batch_fields import origin_of
from nbguard.scene.kinds import is_pretrained_model, is_tensor
from nbguard.scene.loss_sites import LossSite, loss_sites
from nbguard.scene.slabs import as_array

Formula = Callable[[str], str]  # from the code for a label, or a tensor of them, to the code for its class


def renumber(labels: Labels, formula: Formula, title: str, effect: str) -> Patch | None:
    """Best where the labels are read, so that accuracy and validation see the same classes as the loss."""
    if labels.ignored in labels.counts:
        formula = _sparing(formula, labels.ignored)
    renumbered = {eval(formula("label"), {"label": label}) for label in labels.seen}
    if not renumbered <= set(range(labels.classes)):
        return None

    def patch(edit: Callable[[NextCell, Labels, Formula], str]) -> Patch:
        cell = NextCell(labels.scene)
        remark = edit(cell, labels, formula)
        checked = f"{_searched(labels)} become {min(renumbered)} to {max(renumbered)}"
        return cell.patch(title, safety="safe", effect=f"{effect} {remark}{starting_again(cell)}", checked=checked)

    return first_of(lambda: patch(_in_rows), lambda: patch(_in_tensors), lambda: patch(at_losses))


def _sparing(formula: Formula, ignored: int | None) -> Formula:
    return lambda label: f"{label} + ({formula(label)} - {label}) * ({label} != {ignored})"


def _searched(labels: Labels) -> str:
    rows = sum(column.rows_read for column in labels.columns)
    return f"the labels of {'all ' * labels.is_complete}{counted(rows, 'row')}" if rows else "the batch's labels"


def _in_rows(cell: NextCell, labels: Labels, formula: Formula) -> str:
    column = labels.column
    if column is None or column.part is not None:
        raise CannotPatch("the labels are no field of their own")
    row = labels.hits.rows[0] if labels.hits else 0
    changed = change_fields(cell, labels.columns, "relabel", {column.keys: each_value(formula)}, row)
    values = as_array(changed[column.keys])
    if values is None or np.isin(values, labels.strays).any():
        raise CannotPatch("the row still has no class")
    return ""


def _in_tensors(cell: NextCell, labels: Labels, formula: Formula) -> str:
    """For a loop that slices tensors itself: the labels, and their namesakes such as `y_test` beside `y_train`."""
    scene, own = labels.scene, labels.column.dataset if labels.column else None
    name = scene.name_of(own) if is_tensor(own) and not scene.feed and not scene.device_is_lost else None
    if name is None or own is None or (labels.column and labels.column.part is not None):
        raise CannotPatch("the labels are no tensor of their own")
    for other, value in dict(scene.mentioned).items():
        is_namesake = os.path.commonprefix([other, name]) or os.path.commonprefix([other[::-1], name[::-1]])  # noqa: RUF071
        is_alike = is_tensor(value) and (value.dtype, value.dim()) == (own.dtype, own.dim()) and is_namesake
        if value is own or (is_alike and set(value.unique().tolist()) <= set(labels.counts) and _is_data(cell, value)):
            place = anchor(cell, value)
            place.insert(f"{place.name(value)} = {formula(place.name(value))}")
    return "Run it once: it changes the tensor for later cells too. "


def _is_data(cell: NextCell, tensor: Any) -> bool:
    """Whether a tensor was there before the loop, unlike a batch."""
    try:
        place = anchor(cell, tensor)
    except CannotPatch:
        return False
    loops = [loop for scope in cell.scene.running_code for loop in scope.find((ast.For, ast.While))]
    stored = {name.node.id for loop in loops for name in loop.find(ast.Name) if isinstance(name.node.ctx, ast.Store)}
    return place.name(tensor) not in stored


def at_losses(cell: NextCell, labels: Labels, formula: Formula) -> str:
    sites = _sites_like(labels)
    for site in sites:
        cell.replace(site.target, formula(operand(site.target)))
    return "Only the loss sees the new numbers, so convert the labels wherever you compare predictions with them. "


def _sites_like(labels: Labels) -> list[LossSite]:
    """The loss calls that are given the same field, as in training and in validation."""
    if labels.site is None:
        raise CannotPatch("a library computes the loss")
    scene = labels.scene

    def field_of(site: LossSite) -> object:
        origin = origin_of(scene, site.target)
        return (origin.keys, origin.part) if origin else site.target.text

    return [
        s for s in scene.shared(loss_sites) if s.function == labels.function and field_of(s) == field_of(labels.site)
    ]


def leave_out(labels: Labels) -> Patch:
    column, hits = labels.column, labels.hits
    if column is None or hits is None or labels.is_per_item or column.part is not None:
        raise CannotPatch("the rows cannot be told by their label")
    cell, label = NextCell(labels.scene), field_code(column.keys)
    condition = f"{label} != {labels.strays[0]}" if len(labels.strays) == 1 else f"0 <= {label} < {labels.classes}"
    faulty = [c for c in labels.columns if not c.is_complete or c.counts.keys() & set(labels.strays)]
    keep_rows(cell, faulty, "has_a_class", condition, hits.rows[0])
    lost = sum(column.counts[label] for column in faulty for label in labels.strays)
    lost_rows = f"{'' if labels.is_complete else 'At least '}{lost:,} of {sum(c.total for c in faulty):,} rows"
    return cell.patch(
        f"Leave out the {'row' if lost == 1 else 'rows'} with label {listed(labels.strays)}",
        safety="changes-training",
        effect=f"{lost_rows} {'is' if lost == 1 else 'are'} not used. {starting_again(cell)}",
        checked=f"apart from these, {_searched(labels)} are from 0 to {labels.classes - 1}",
    )


def ignore(labels: Labels) -> Patch:
    """Keep the rows, and have the loss skip what carries the one label that has no class."""
    if labels.is_binary_loss or len(labels.strays) > 1:
        raise CannotPatch("the loss can ignore only one label")
    cell, [marker] = NextCell(labels.scene), labels.strays
    title = f"Have the loss skip label {marker} with `ignore_index`"
    if labels.site is None:
        if not labels.is_per_item:
            raise CannotPatch("a whole batch might be ignored")
        _in_rows(cell, labels, lambda label: f"({label} != {marker}) * ({label} + 100) - 100")
        title = f"Turn label {marker} into -100, the loss's `ignore_index`"
    for site in _sites_like(labels) if labels.site else ():
        if labels.ignored in labels.counts:
            target = operand(site.target)
            cell.replace(site.target, f"{target}.masked_fill({target} == {marker}, {labels.ignored})")
        else:
            _set_ignore_index(cell, site, marker)
    return cell.patch(
        title,
        safety="safe",
        effect=f"What carries that label adds nothing to the loss; leave it out of metrics too. {starting_again(cell)}",
        checked=f"apart from {marker}, {_searched(labels)} are from 0 to {labels.classes - 1}",
    )


def _set_ignore_index(cell: NextCell, site: LossSite, marker: int) -> None:
    made = site.settings or site.constructor(cell.scene)
    if made is not None and (site.settings or cell.runs(made)):
        cell.set_arguments(made, {"ignore_index": str(marker)})
    else:
        place = anchor(cell, site.module)
        place.insert(f"{place.name(site.module)}.ignore_index = {marker}")


def add_outputs(labels: Labels) -> Patch:
    scene, needed = labels.scene, max(labels.seen[-1] + 1, labels.declared_classes or 0)
    layers = output_layers(scene)
    heads = [layer for layer in layers if len(layer.weight) == labels.classes]
    if not heads or (len(heads) > 1 and heads[-1] is not layers[-1]) or labels.strays[0] < 0 or labels.is_binary_loss:
        raise CannotPatch("it is unclear which layer gives the scores")
    if not (labels.is_complete or labels.declared_classes) or _is_tied_to_the_count(labels, heads[-1]):
        raise CannotPatch("the number of classes is unknown, or other things depend on it")
    cell, owners = NextCell(scene), [owner for owner in label_counters(scene) if owner.num_labels == labels.classes]
    place = anchor(cell, heads[-1], *owners, after_calls=("load_state_dict",))
    resize_layers(cell, place, heads[-1:], str(needed))
    for owner in owners:
        place.insert(_count_labels(owner, place.name(owner), needed))
    widen_views(cell, labels.classes, str(needed))
    return cell.patch(
        f"Give {code(place.name(heads[-1]))} {needed:,} outputs" + (f" (`num_labels={needed}`)" if owners else ""),
        safety="safe",
        effect=f"The old outputs keep their weights, and the new ones start untrained. {starting_again(cell)}",
        checked=f"{_searched(labels)} are below {needed:,}",
    )


def _is_tied_to_the_count(labels: Labels, head: Any) -> bool:
    scene, site = labels.scene, labels.site
    has_class_weights = site is not None and (
        site.settings.argument("weight") is not None if site.settings else site.module.weight is not None
    )
    modules = [module for model in scene.models for module in model.modules()]
    is_shared = any(isinstance(module, nn.Embedding) and module.weight is head.weight for module in modules)
    is_counted = any(vars(m).get("num_features") == labels.classes or "torchmetrics" in m.__module__ for m in modules)
    is_remade = scene.trainer_run is not None and scene.trainer_run.trainer.model_init is not None
    return has_class_weights or is_shared or is_counted or is_remade or not (site or label_counters(scene))


def _count_labels(owner: Any, name: str, needed: int) -> str:
    if not is_pretrained_model(owner):
        return f"{name}.num_labels = {needed}"
    if owner.config.id2label.get(0) == "LABEL_0":
        return f"{name}.num_labels = {name}.config.num_labels = {needed}"
    names = f'{{index: {name}.config.id2label.get(index, f"LABEL_{{index}}") for index in range({needed})}}'
    return f"{name}.num_labels = {needed}\n{name}.config.id2label = {names}"
