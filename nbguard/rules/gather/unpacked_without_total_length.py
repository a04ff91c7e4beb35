"""`pad_packed_sequence` pads to the longest row on its own GPU, and the GPUs' lengths differ.

Under DataParallel each GPU sees only its share of the batch. `pad_packed_sequence` pads what it unpacks to the
longest sequence that it can see, so a GPU without the batch's longest row returns a shorter tensor:

    cuda:0   lengths 12, 9, 7   [3, 12, 5]
    cuda:1   lengths 11, 8, 4   [3, 11, 5]   cannot be joined to the first

Tell it how long the padded input was. The batch size has nothing to do with it, so `drop_last` does not help.

    states, _ = pad_packed_sequence(packed, batch_first=True, total_length=words.size(1))
"""

from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.gather._ragged import Ragged
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    ragged = scene.shared(Ragged.find)
    if ragged is None or not ragged.is_from_unpacking:
        return None
    site, mended = ragged.unpackings[0], ragged.with_total_length
    return ragged.finding(
        "`pad_packed_sequence` pads to a different length on each GPU",
        f"In {code(site.scope.node.name)}, `pad_packed_sequence` has no `total_length`, so each replica pads only to "
        "the longest sequence among its own rows.",
        mended,
        f"Pass {code(f'total_length={mended.text}')}" if mended else "",
        site,
    )
