"""The masks mark void pixels with 255, and the loss was not told to skip them.

Segmentation datasets often give 255 to pixels that belong to no class, such as the outlines of objects. It is a marker,
not a class, and the loss skips only the label that `ignore_index` names, which is -100 unless you say otherwise.

    criterion = nn.CrossEntropyLoss(ignore_index=255)

Leave those pixels out of your metrics too. Do not clamp them or set them to 0, which teaches the model a wrong class.
"""

from nbguard.patching.errors import attempts
from nbguard.report import Finding
from nbguard.report.wording import listed
from nbguard.rules.labels._classes import Labels, Meaning
from nbguard.rules.labels._patches import ignore
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    labels = Labels.meaning(scene, Meaning.VOID)
    if labels is None:
        return None
    return labels.finding(
        "255 marks void pixels, and the loss does not ignore it",
        f"Beside classes {listed(labels.seen[:-1])}, {labels.field} holds 255, the usual mark for a void pixel that "
        f"has no class, but {labels.accepted}.",
        attempts(lambda: ignore(labels)),
        f"Leave the pixels where {labels.field} is 255 out of the loss; a class loss takes `ignore_index=255`.",
    )
