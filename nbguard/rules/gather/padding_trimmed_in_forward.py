"""`forward` sizes its output by the longest row that it sees, which differs from GPU to GPU.

Cutting a batch down to its longest row saves work, but under DataParallel each GPU finds the longest of its own rows.
The outputs then differ in length, and pieces must agree in every dimension but the first to be joined:

    keep = attention_mask.sum(1).max()    41 on cuda:0, and 37 on cuda:1
    logits                                [4, 41, 7] and [4, 37, 7]

Any length that depends on the data does the same, such as a decoding loop that stops when its rows have all ended.
Trim in the collator, which sees the whole batch, or pad the output again. `drop_last` does not help.
"""

from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.gather._ragged import Ragged
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    ragged = scene.shared(Ragged.find)
    if ragged is None or ragged.is_from_unpacking:
        return None
    mended = ragged.untrimmed
    site = mended.site if mended else next(iter(ragged.longest), None)
    if site is None:
        title = "each GPU returns an output of a different length"
        reason = "In `forward`, a length depends on what is in the rows, and each replica sees only its own."
    else:
        title = "padding is trimmed to a different length on each GPU"
        line = site.statement.text if "\n" not in site.statement.text else site.text
        reason = f"In {code(site.scope.node.name)}, {code(line)} takes the longest row, and each replica has its own."
    return ragged.finding(title, reason, mended, f"Keep the full length, {code(mended.text)}" if mended else "", site)
