"""The masks mark void pixels with 255, and the loss was not told to skip them.

Segmentation datasets often give 255 to pixels that belong to no class, such as the outlines of objects. It is a marker,
not a class, and the loss skips only the label that `ignore_index` names, which is -100 unless you say otherwise.

    criterion = nn.CrossEntropyLoss(ignore_index=255)

Leave those pixels out of your metrics too. Do not clamp them or set them to 0, which teaches the model a wrong class.
"""

from statistics import median_low

from nbguard.patching.errors import attempts
from nbguard.report import Finding
from nbguard.report.wording import listed
from nbguard.rules.labels._classes import WHITE, Labels, Meaning
from nbguard.rules.labels._patches import ignore
from nbguard.scene.scene import Scene

FEW_CLASSES = 4  # with more, a spare last output is usually one that was counted for the void


def check(scene: Scene) -> Finding | None:
    labels = Labels.meaning(scene, Meaning.VOID)
    if labels is None:
        return None
    if _may_be_the_last_class(labels):
        unused = labels.classes - 1
        return labels.finding(
            "the masks hold 255, which is either void or a class by another number",
            f"Beside classes {listed(labels.seen[:-1])}, {labels.field} holds 255, the usual mark for a void pixel, "
            f"but {labels.accepted}. No pixel has class {unused}, and 255 is common enough to stand for it.",
            (),
            f"If 255 is a class, replace it by {unused}. If it is void, give the loss `ignore_index=255`.",
        )
    return labels.finding(
        "255 marks void pixels, and the loss does not ignore it",
        f"Beside classes {listed(labels.seen[:-1])}, {labels.field} holds 255, the usual mark for a void pixel that "
        f"has no class, but {labels.accepted}.",
        attempts(lambda: ignore(labels)),
        f"Leave the pixels where {labels.field} is 255 out of the loss; a class loss takes `ignore_index=255`.",
    )


def _may_be_the_last_class(labels: Labels) -> bool:
    """Whether no pixel has the last of a few classes, while 255 is about as common as the others."""
    others = labels.seen[:-1]
    if not labels.is_complete or labels.classes > FEW_CLASSES or others != list(range(labels.classes - 1)):
        return False
    is_common = labels.counts[WHITE] >= median_low(labels.counts[label] for label in others) / 2
    return is_common and labels.is_white_a_class is None
