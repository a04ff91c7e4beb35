"""An argument that all rows share is cut up as if it were a batch.

DataParallel cuts every tensor argument along its first dimension, whatever that dimension means. An attention mask,
an adjacency matrix, class weights or a table of label embeddings belongs to no row in particular, yet each GPU gets
only a slice of it:

    features        [16, 30]   [8, 30] and [8, 30]    right
    label_vectors   [17, 12]   [9, 12] and [8, 12]    each GPU scores against different classes

Give every GPU the whole tensor. Where it never changes, keep it on the model with `register_buffer`, since buffers
are copied whole. If the rows themselves are the nodes of one graph, there is no batch to split: use one GPU.
"""

from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.gather._joining import Joining
from nbguard.rules.gather._model_edits import replicas_alone_fail
from nbguard.rules.scatter._splitting import Splitting, named
from nbguard.scene.kinds import is_tensor
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    splitting = Splitting.of(scene, "shared")
    if splitting is None:
        return _one_graph(scene)
    name = splitting.names[0]
    shape = list(splitting.tensor(name).shape)
    return splitting.finding(
        f"{code(name)} is shared by all rows, but DataParallel splits it like a batch",
        f"It also cuts {named(splitting.call, name)}, of shape {shape}, {splitting.cut_into(name)}, as it does every "
        "tensor argument. Each replica needs all of it.",
        splitting.patches(f"Give every GPU all of {splitting.listed}"),
        f"Keep {code(name)} on the model with `register_buffer` instead of passing it to `forward`.",
        shape=shape,
    )


def _one_graph(scene: Scene) -> Finding | None:
    """A rows × rows argument ties the rows together, so that no way of dividing them works."""
    joining = scene.shared(Joining.find)
    if joining is None or joining.call.stage != "replica" or not scene.says("size", "shape"):
        return None
    rows = sum(joining.rehearsal.rows)
    given = {name: value for name, value in joining.call.arguments.items() if is_tensor(value)}
    name = next((name for name, value in given.items() if value.shape == (rows, rows)), None)
    if name is None or len(given) < 2 or not scene.says(str(rows)) or not replicas_alone_fail(joining):
        return None
    return Finding(
        title=f"{code(name)} links all the rows, but DataParallel splits it like a batch",
        cause=(
            f"{joining.split()}. {named(joining.call, name)} is {[rows, rows]}, an entry for each pair of rows. A "
            f"replica gets {[joining.rehearsal.rows[0], rows]} of it, and lacks the other rows that it refers to."
        ),
        facts={"arguments": [name], "shape": [rows, rows], "split": list(joining.rehearsal.rows)},
        patches=joining.with_last_resort(()),
        advice="These rows depend on each other, like the nodes of one graph, so they have to be on one GPU.",
    )
