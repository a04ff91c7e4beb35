"""Send the user's calls of a wrapper through a helper."""

from nbguard.patching.errors import CannotPatch
from nbguard.patching.next_cell import NextCell
from nbguard.scene.code_search import CodeSearch


def route_through(cell: NextCell, wrapper: object, helper: str) -> None:
    """Turn each `model(x)` into `helper(model, x)`."""
    calls = [call for call in cell.scene.shared(CodeSearch).calls_of(wrapper) if cell.can_edit(call)]
    if not calls:
        raise CannotPatch("the patch runs no call of the model")
    for call in calls:
        function = call.at(call.node.func)
        given = call.source.text[function.end : call.end].lstrip().removeprefix("(")
        gap = ", " if call.node.args or call.node.keywords else ""
        cell.replace(call, f"{helper}({function.text}{gap.rstrip() if given.startswith(chr(10)) else gap}{given}")
