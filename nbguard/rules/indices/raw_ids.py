"""Ids from the data, such as customer numbers, are used as row numbers of an embedding table.

`nn.Embedding(n, …)` has rows 0 to n - 1, and looks an id up by position. A table with one row for each of 500 customers
has no row for customer 90,210, although there is room for them all.

    row_of = {customer: row for row, customer in enumerate(sorted(set(customers)))}

Number the ids from 0, in the same way for training and validation, and keep the mapping with the model. Do not take the
ids modulo the table's size or clamp them: that runs, and makes different customers share a row.
"""

from nbguard.patching.errors import attempts, first_of
from nbguard.report import Finding
from nbguard.report.wording import code, counted
from nbguard.rules.indices._fitting import fit_tables, has_raw_ids
from nbguard.rules.indices._tables import failed_table
from nbguard.rules.indices._wrong_ids import is_given_wrong_ids
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    fed = scene.shared(failed_table)
    if fed is None or not has_raw_ids(fed) or is_given_wrong_ids(fed):
        return None
    patch = first_of(lambda: fit_tables(fed), lambda: fit_tables(fed, may_renumber=False))
    return fed.finding(
        "raw ids are used as rows of an embedding table",
        f"{fed.source} holds {counted(len(fed.ids), 'different id')}, from {fed.low:,} to {fed.high:,}, but "
        f"{code(fed.name)} has {counted(fed.size, 'row')} (`num_embeddings`), so it takes 0 to {fed.size - 1:,}.",
        attempts(lambda: patch),
        f"Replace each id in {fed.source} by its position in `sorted(set(ids))`, for training and validation alike.",
    )
