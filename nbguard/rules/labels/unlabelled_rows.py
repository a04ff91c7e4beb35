"""Some rows, or some positions in them, have a negative label that stands for "no label".

Many datasets give -1 to a row that nobody labelled, and pandas gives it to a missing category. Hand-written padding
often uses it too. The loss knows no such convention: it skips only the label that `ignore_index` names, which is -100
unless you say otherwise.

    dataset = dataset.filter(lambda row: row["label"] != -1)

For padding, or single tokens, pass `ignore_index=-1` instead. Do not add 1 to all labels or clamp them: the other
labels are right as they are, and the unlabelled rows would be trained as a class.
"""

from nbguard.patching.errors import attempts, first_of
from nbguard.report import Finding
from nbguard.rules.labels._classes import Labels, Meaning
from nbguard.rules.labels._patches import ignore, leave_out
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    labels = Labels.meaning(scene, Meaning.UNLABELLED)
    if labels is None:
        return None
    [marker] = labels.strays
    what = "rows" if labels.column and not labels.is_per_item else "positions"
    skips = "" if labels.ignored is None else f" The loss skips only {labels.ignored}, its `ignore_index`."
    patch = first_of(lambda: leave_out(labels), lambda: ignore(labels))
    return labels.finding(
        f"unlabelled {what} carry the label {marker}, which is no class",
        f"{labels.field} uses {marker} for {what} with no label, and its other labels fit: {labels.accepted}.{skips}",
        attempts(lambda: patch),
        f"Leave out the {what} where {labels.field} is {marker}, or give the loss `ignore_index={marker}`.",
    )
