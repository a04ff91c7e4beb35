"""Make a model again, where a run that finished has taught it the wrong thing."""

import ast

from nbguard.patching.next_cell import NextCell


def make_again(cell: NextCell, model: object, why: str) -> bool:
    """Open the cell with the earlier statement that made the model, if no other code has touched the model since."""
    notebook, name = cell.scene.notebook, cell.scene.name_of(model)
    binding = notebook.earlier_binding(name, cell.source) if name and notebook.namespace.get(name) is model else None
    if binding is None:
        return False
    made = binding.statement
    is_plain = isinstance(made.node, ast.Assign) and made.node.targets == [binding.node]
    if not (is_plain and isinstance(made.node.value, ast.Call) and made.parent == made.source.root):
        return False
    earlier = notebook.cells_before(cell.source)
    # An optimizer, a resize or an earlier training would all be lost. Runs of this same cell would not.
    since = (source for source in earlier[earlier.index(made.source) :] if source.text != cell.source.text)
    uses = (site for source in since for site in source.root.find(ast.Name) if site.node.id == name)
    if any(site != binding and (site.source is not made.source or site.start > made.start) for site in uses):
        return False
    cell.open_with(f"# Made again, as {why}.\n{made.text}")
    return True
