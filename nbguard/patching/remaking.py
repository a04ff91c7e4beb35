"""Make a model again, where a run that finished has taught it the wrong thing."""

import ast

from nbguard.patching.next_cell import NextCell
from nbguard.scene.code_search import own_names
from nbguard.scene.notebook import bindings
from nbguard.scene.source import FUNCTIONS, Site, Source


def make_again(cell: NextCell, model: object, why: str) -> bool:
    """Open the cell with the earlier statement that made the model, if no other code has touched the model since."""
    notebook, name = cell.scene.notebook, cell.scene.name_of(model)
    if not name or notebook.namespace.get(name) is not model or bindings(cell.source.root, name):
        return False
    binding = notebook.earlier_binding(name, cell.source)
    if binding is None:
        return False
    made = binding.statement
    is_plain = isinstance(made.node, ast.Assign) and made.node.targets == [binding.node]
    if not (is_plain and isinstance(made.node.value, ast.Call) and made.parent == made.source.root):
        return False
    # An optimizer, a resize or an earlier training would all be lost. Runs of this same cell would not.
    earlier = [source for source in notebook.cells_before(cell.source) if source.text != cell.source.text]
    names = _names_that_reach(name, earlier)
    uses = (site for source in earlier[earlier.index(made.source) :] for site in _uses(source.root, names))
    if any(site != binding and (site.source is not made.source or site.start > made.start) for site in uses):
        return False
    cell.open_with(f"# Made again, as {why}.\n{made.text}")
    return True


def _names_that_reach(name: str, cells: list[Source]) -> set[str]:
    """A variable, and the functions and classes that use it, also through each other."""
    definitions = [site for source in cells for site in source.root.find((ast.ClassDef, *FUNCTIONS))]
    names = {name}
    while more := {site.node.name for site in definitions if _uses(site, names - _own_names(site))} - names:
        names |= more
    return names


def _own_names(definition: Site) -> set[str]:
    return own_names(definition) if isinstance(definition.node, FUNCTIONS) else set()


def _uses(code: Site, names: set[str]) -> list[Site]:
    return [site for site in code.find(ast.Name) if site.node.id in names]
