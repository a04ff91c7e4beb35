"""A black-and-white mask marks its foreground with 255, but the loss wants class 1.

An image file stores white as 255. Read as labels, a mask of two classes thus holds 0 and 255, where the loss takes 0
and 1.

    mask = mask // 128

Do not use `ignore_index=255` here. That is right where 255 marks void pixels beside the real classes. In a mask with no
other foreground it stops the error, and teaches the model that everything is background.
"""

from nbguard.report import Finding
from nbguard.rules.labels._classes import Labels, Meaning
from nbguard.rules.labels._patches import renumber
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    labels = Labels.meaning(scene, Meaning.FOREGROUND)
    if labels is None:
        return None
    is_crisp = len(labels.seen) == 2
    held = "only 0 and 255" if is_crisp else "0 and 255, and a few greys between them"
    effect = "White is class 1 and black is class 0." if is_crisp else "Greys from 128 up count as class 1."
    divisor = 255 if is_crisp else 128
    patch = renumber(labels, lambda label: f"{label} // {divisor}", "Turn 255 into class 1", effect)
    return labels.finding(
        "the masks store their foreground as 255, not as class 1",
        f"{labels.field} holds {held}, so 255 is the foreground and not a void to ignore, but {labels.accepted}.",
        (patch,) if patch else (),
        f"Use `mask // {divisor}` where {labels.field} is read. `ignore_index=255` would leave no foreground to learn.",
    )
