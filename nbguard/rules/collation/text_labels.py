"""The labels are class names, not class numbers.

A loss compares the model's scores with the number of the right class, counted from 0. A label such as "positive" has
to be turned into its number first, and in the same way for the training and the validation rows:

    class_ids = {"negative": 0, "positive": 1}

For a `datasets.Dataset`, `class_encode_column("label")` does it. Removing the column silences the error, and leaves
the model with nothing to learn from.
"""

from functools import partial

from nbguard.patching.collators import editable_rows, subscript, wrap_collators
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import starting_again
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, listed, quoted
from nbguard.rules.collation._text import TextFields
from nbguard.scene.collating import Collation
from nbguard.scene.nested import Keys
from nbguard.scene.pretrained import class_ids
from nbguard.scene.reach import literal
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    text = scene.shared(TextFields.of)
    if text is None or (label := text.label) is None:
        return None
    name, patches = text.collation.name_of(label), attempts(partial(_number_classes, text.collation, label))
    return Finding(
        title=f"{code(name)} holds strings, where the loss needs class numbers",
        cause=(
            f"In {text.collation.dataset_name}, {code(name)} is text (row 0: {quoted(text.example(label))}). "
            "A label must be an integer, counted from 0, before it can become a tensor."
        ),
        facts={"column": name},
        patches=patches,
        advice=None if patches else f"Map each value of {code(name)} to its class number, alike in every split.",
    )


def _number_classes(collation: Collation, label: Keys) -> Patch:
    ids = None if collation.is_stream else class_ids(collation.scene, collation.dataset, label)
    if ids is None:
        raise CannotPatch("the classes are unknown, or are not as many as the model has")
    cell, part = NextCell(collation.scene), subscript("row", label)
    pairs = ", ".join(f"{literal(name)}: {index}" for name, index in ids.items())
    lines = [f"class_ids = {{{pairs}}}", editable_rows(collation), "for row in rows:"]
    lines += [f"    {part} = class_ids.get({part}, {part})", "return collate(rows)"]
    wrap_collators(cell, collation, "number_classes", "Replace each class name by its number.", "\n".join(lines))
    return cell.patch(
        "Turn the class names into numbers",
        safety="safe",
        effect=f"{listed(f'{quoted(name)} is {index}' for name, index in ids.items())}. {starting_again(cell)}",
        checked="a sample of the rows then makes a batch",
    )
