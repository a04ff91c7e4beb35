"""An argument has the batch on dimension 1, and DataParallel cuts it on dimension 0.

The state of an RNN, GRU or LSTM is layers × batch × width, even with `batch_first=True`; without that flag the input
is time × batch too. DataParallel cuts every tensor along its first dimension, so a GPU gets some of the layers, or
some of the time steps, for all the rows:

    state    [2, 12, 16]
    given    [1, 12, 16]   one layer for all 12 rows
    needed   [2, 6, 16]    both layers for its own 6 rows

Split such an argument on the batch's dimension, and join what comes back on that dimension too. Or pass it
batch-first, and transpose it inside `forward`.
"""

from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.scatter._splitting import Splitting, named
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    splitting = Splitting.of(scene, "state")
    if splitting is None:
        return None
    name, usual = splitting.names[0], splitting.call.wrapper.dim
    dim, shape = splitting.layout.cuts[name], list(splitting.tensor(name).shape)
    like = ", like a recurrent hidden state or a time-first sequence" if dim == 1 else ""
    return splitting.finding(
        f"{code(name)} has the batch on dimension {dim}, but DataParallel splits dimension {usual}",
        f"But {named(splitting.call, name)} is {shape}, with the rows on dimension {dim}{like}. It is cut on "
        f"dimension {usual} all the same, {splitting.cut_into(name)}.",
        splitting.patches(f"Split {splitting.listed} on dimension {dim}"),
        f"Pass {code(name)} with `.transpose({usual}, {dim})`, and undo that inside `forward`.",
        shape=shape,
        batch_dimension=dim,
    )
