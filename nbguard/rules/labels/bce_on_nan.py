"""Binary cross-entropy was given NaN, most often because a feature is missing.

"All elements of input should be between 0 and 1" is also what `BCELoss` says of NaN, so it can come from a model that
ends in a sigmoid. One NaN among a row's features, such as an empty cell that pandas read, makes that row's output NaN.

    table = table.fillna(table.median())

Fill in the missing values or leave their rows out, before any scaling: the mean of a column with a NaN is NaN. Do not
switch to `BCEWithLogitsLoss` for this. It checks nothing, so the run goes on and one step makes every weight NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from nbguard.patching.anchors import anchor
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.row_changes import change_fields, field_code, keep_rows, sample_row
from nbguard.patching.trainers import starting_again
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, counted
from nbguard.rules.labels._probabilities import Probabilities
from nbguard.scene.batch_rows import rows_in_batch
from nbguard.scene.columns import Column, Hits, columns, counterparts
from nbguard.scene.kinds import is_a, is_tensor
from nbguard.scene.rows import fields
from nbguard.scene.scene import Scene
from nbguard.scene.views import source_rows
from nbguard.scene.whereabouts import closing, field_name, row_facts, rows_in_words, where

FEW = 0.05  # of the rows; beyond that, leaving them out loses too much
_HIDES = "`BCEWithLogitsLoss` would only hide it."


def check(scene: Scene) -> Finding | None:
    found = scene.shared(Probabilities.find)
    if found is None or not (found.has_nan or scene.device_is_lost):
        return None
    column = next((column for column in columns(scene) if not column.is_finite), None)
    if column is None:
        return _made_by_the_model(found) if found.has_nan else None
    hits = column.rows_where(lambda values: ~np.isfinite(values))
    feature = _feature(scene, hits)
    held = "NaN" if np.isnan(hits.values[0]) else "infinite"
    makers = [lambda: _leave_out(scene, hits), lambda: _fill(scene, hits)]
    patches = () if _ruined(scene, nn.Module.parameters) else attempts(*makers[hits.share > FEW :])
    return Finding(
        title=f"a feature is {held}, so binary cross-entropy is given NaN",
        cause=f"{feature} is {held} in {where(scene, hits)}. That makes the model's output NaN, which {found.name} "
        f"refuses as not between 0 and 1; {_HIDES}{closing(scene, column)}",
        facts={"loss": "binary_cross_entropy", **row_facts(scene, hits)},
        patches=patches,
        advice=None if patches else "Fill in or drop the missing values before any scaling, and make the model again.",
    )


def _made_by_the_model(found: Probabilities) -> Finding:
    scene = found.scene
    if _ruined(scene, nn.Module.parameters):
        why, rows = "The model's weights are already NaN or infinite, so an earlier step ruined them", []
        advice = "Make the model again and run the cell under `%%guard`, which stops at the step that does the damage."
    else:
        rows = rows_in_batch(scene, found.bad_positions)
        place = f" for {rows_in_words(scene, scene.datasets[0], sorted(rows), len(rows))}" if rows else ""
        why = f"The weights and the data that was searched are finite, so the forward pass makes it{place}"
        advice = "Look for a division by zero, or a `log` or `sqrt` of a negative number, on the way to the loss."
    return Finding(
        title="the model's output is NaN, which binary cross-entropy refuses",
        cause=f"The input of {found.name} is NaN, not a number from 0 to 1. {why}; {_HIDES}",
        facts={"loss": "binary_cross_entropy", "rows": sorted(rows)[:5]},
        advice=advice,
    )


def _ruined(scene: Scene, tensors_of: Callable[[nn.Module], Any]) -> bool:
    models = [] if scene.device_is_lost else scene.models
    return any(not tensor.isfinite().all() for model in models for tensor in tensors_of(model))


def _feature(scene: Scene, hits: Hits) -> str:
    """The table column that the value came from, or else its place in the field."""
    column, row = hits.column, hits.rows[0]
    name = code(field_name(scene, column))
    if column.longest == 1:
        return name
    part = int(np.flatnonzero(~np.isfinite(column.values_of(row)))[0])
    [source_row] = source_rows(column.dataset, [row])[1]
    for table in scene.live(lambda thing: is_a(thing, "pandas.DataFrame")):
        numbers = table.select_dtypes("number")
        line = numbers.iloc[source_row].astype(float) if source_row < len(table) else None
        if line is not None and len(missing := line.index[~np.isfinite(line)]) == 1:
            return f"{code(missing[0])} of {code(scene.name_of(table))} (feature {part} of {name})"
    return f"Feature {part} of {name}"


def _faulty(scene: Scene, column: Column) -> list[Column]:
    return [other for other in counterparts(scene, column) if not (other.is_finite and other.is_complete)]


def _leave_out(scene: Scene, hits: Hits) -> Patch:
    cell, column = NextCell(scene), hits.column
    torch = cell.imported("torch")
    spoilt = [other.keys for other in columns(scene) if other.view is column.view and not other.is_finite]
    condition = " and ".join(f"bool({torch}.as_tensor({field_code(keys)}).isfinite().all())" for keys in spoilt)
    keep_rows(cell, _faulty(scene, column), "is_complete", condition, hits.rows[0])
    _reset_statistics(cell)
    return cell.patch(
        f"Leave out the {'row with a missing value' if hits.count == 1 else 'rows with missing values'}",
        safety="changes-training",
        effect=f"{counted(hits.count, 'row')} of {column.total:,} will not be used. {starting_again(cell)}",
        checked=f"the other {counted(column.rows_read - hits.count, 'row')} that were read are finite",
    )


def _fill(scene: Scene, hits: Hits) -> Patch:
    cell, column = NextCell(scene), hits.column
    is_table = column.shortest == column.longest <= 100 and column.is_complete
    is_tensors = column.is_stored and is_tensor(sample := fields(sample_row(column))[column.keys]) and sample.dim() == 1
    if not (is_table and is_tensors):
        raise CannotPatch("the field is no table of features")
    table = np.concatenate([slab.values for slab in column.slabs()]).reshape(-1, column.longest).astype(float)
    table[~np.isfinite(table)] = np.nan
    if np.isnan(table).all(0).any():
        raise CannotPatch("a feature has no value at all")
    medians = [float(f"{median:.4g}") for median in np.nanmedian(table, axis=0)]

    def filled(name: str, _: Any = None) -> str:
        return f"{name}.where({name}.isfinite(), {name}.new_tensor({medians}))"

    if scene.feed:
        change_fields(cell, _faulty(scene, column), "fill_in_medians", {column.keys: filled}, hits.rows[0])
    else:
        place = anchor(cell, column.dataset)
        place.insert(f"{place.name(column.dataset)} = {filled(place.name(column.dataset))}  # each feature's median")
    _reset_statistics(cell)
    return cell.patch(
        "Fill in each missing value with its feature's median",
        safety="changes-training",
        effect=f"{counted(hits.count, 'row')} will be trained on with a typical value. {starting_again(cell)}",
        checked=f"every feature has a finite median over the {counted(column.total, 'row')}",
    )


def _reset_statistics(cell: NextCell) -> None:
    """The failed forward pass has already put NaN into any BatchNorm's running statistics."""
    if not _ruined(cell.scene, nn.Module.buffers):
        return
    for layer in (module for model in cell.scene.models for module in model.modules()):
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and (place := anchor(cell, layer)).survives(layer):
            place.insert(f"{place.name(layer)}.reset_running_stats()  # the failed step left NaN in them")
