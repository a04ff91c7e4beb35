"""An id of -1, which stands for a missing or unknown value, reached an embedding table.

pandas gives the code -1 to a missing value, and to one that is not among a column's categories. `vocabulary.get(word,
-1)` and hand-written padding do the same. Unlike a list, an embedding table does not count negative ids from its end.

    codes = column.cat.codes + 1
    table = nn.Embedding(len(column.cat.categories) + 1, width)

Give the unknown value a row of its own. Do not clamp it to 0, which trains it as if it were the first real category.
"""

from nbguard.patching.errors import attempts
from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.indices._fitting import fit_tables
from nbguard.rules.indices._masking import Masking
from nbguard.rules.indices._tables import failed_table
from nbguard.rules.indices._wrong_ids import is_shifted
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    fed = scene.shared(failed_table)
    if fed is None or fed.low >= 0 or scene.shared(Masking.find) or is_shifted(fed):
        return None
    is_marker = fed.low == -1 and (fed.column is not None or fed.is_passed_as_delivered)
    meaning = ", the usual code for a missing (NaN) or unknown category," if is_marker else ","
    return fed.finding(
        f"the id {fed.low} reached an embedding table, which has no negative rows",
        f"{fed.source} holds {fed.low}{meaning} but {code(fed.name)} takes ids from 0 to {fed.size - 1:,}.",
        attempts(lambda: fit_tables(fed)) if is_marker else (),
        f"Find what puts {fed.low} into {fed.source}. If it means unknown, give it a row; do not clamp it.",
    )
