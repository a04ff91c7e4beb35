"""The labels are in a column that Trainer does not know as labels.

A transformers model computes a loss only when it is given `labels`. Trainer passes on the columns whose names are
arguments of the model's `forward`, and also knows `label`. A column such as `target` or `sentiment` is dropped without
a word, and the model returns scores and no loss.

    dataset = dataset.rename_column("sentiment", "labels")

Do so for every split. `label_names` in TrainingArguments does not rename anything.
"""

from functools import partial
from typing import Any

from nbguard.patching.data import replace_datasets
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import TrainerEditor, starting_again
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, listed, quoted
from nbguard.rules.trainer._candidates import Candidate, candidates
from nbguard.rules.trainer._columns import NO_LOSS, Columns, missing_key
from nbguard.rules.trainer._dropped import LostColumns
from nbguard.scene.collating import datasets_in_run
from nbguard.scene.kinds import is_arrow
from nbguard.scene.reach import literal
from nbguard.scene.scene import Scene

_WITH_LABELS = '''
class WithLabels({base}):
    """The same rows, with the labels under the name that the model takes."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = dict(self.rows[index])
        if {column} in row:
            row["labels"] = {value}
        return row
'''


def check(scene: Scene) -> Finding | None:
    lacks_labels = scene.says(NO_LOSS, "specify either decoder_input_ids") or missing_key(scene) == "labels"
    columns = scene.shared(Columns.of) if lacks_labels else None
    if columns is None or {"label", "labels", "label_ids"} & {*columns.first_row} or scene.shared(LostColumns.of):
        return None
    found = candidates(columns) if "labels" in columns.parameters else []
    if not found:
        return None
    best, names = found[0], listed(code(candidate.name) for candidate in found)
    patches = attempts(partial(_rename, columns, best)) if len(found) == 1 else ()
    advice = f"Rename the column that holds the labels to `labels`, in every split. {best.obstacle or ''}".strip()
    fate = "dropped" if best.name in columns.removed else "did not use"
    return Finding(
        title=f"the model got no `labels`: they are in {names}" if len(found) == 1 else "no column is named `labels`",
        cause=(
            f"{code(type(columns.model).__name__)} returns a loss only when given `labels`, and {code(columns.name)} "
            f"has no column named `label` or `labels`. Trainer {fate} {names}, which the model does not take."
        ),
        facts={"label_columns": [candidate.name for candidate in found][:8], "removed": columns.removed[:10]},
        patches=patches,
        advice=None if patches else advice,
        figure=columns.figure([*(candidate.name for candidate in found), "labels"]),
    )


def _rename(columns: Columns, label: Candidate) -> Patch:
    if label.obstacle:
        raise CannotPatch(label.obstacle)
    cell, column = NextCell(columns.scene), literal(label.name)
    datasets = [data for data in datasets_in_run(columns.scene) if label.name in _names(columns, data)]
    ids = "{" + ", ".join(f"{literal(name)}: {index}" for name, index in label.ids.items()) + "}"
    if is_arrow(columns.dataset) and not columns.has_transform:
        if label.ids:
            mapping = f'lambda row: {{"labels": {ids}[row[{column}]]}}'
            replace_datasets(cell, datasets, lambda name: f"{name}.map({mapping})")
        else:
            renamed = f'.rename_column({column}, "labels") if {column} in '
            replace_datasets(cell, datasets, lambda name: f"{name}{renamed}{name}.column_names else {name}")
    else:
        value = f"{ids}[row.pop({column})]" if label.ids else f"row.pop({column})"
        base = cell.imported("torch.utils.data", "Dataset")
        wrapper = cell.define("WithLabels", _WITH_LABELS.format(base=base, column=column, value=value))
        replace_datasets(cell, datasets, lambda name: f"{wrapper}({name})")
    if columns.trainer.args.label_names not in (None, ["labels"]):
        editor = TrainerEditor(cell)
        editor.insert(f'{editor.name}.label_names, {editor.name}._signature_columns = ["labels"], None')
    numbered = f" {listed(f'{quoted(name)} is {index}' for name, index in label.ids.items())}." if label.ids else ""
    return cell.patch(
        f"Rename {code(label.name)} to `labels`" + (", with a number for each class" if label.ids else ""),
        safety="safe",
        effect=f"The model learns to predict {code(label.name)}.{numbered} {starting_again(cell)}",
        checked=label.checked,
    )


def _names(columns: Columns, dataset: Any) -> list[str]:
    return list(Columns(columns.scene, columns.trainer, dataset).first_row)
