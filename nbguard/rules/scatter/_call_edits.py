"""Mend an argument where the wrapper is called."""

import ast
from typing import Any

from nbguard.patching.errors import CannotPatch
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import continue_training
from nbguard.report import Patch
from nbguard.rules.gather._joining import Joining
from nbguard.scene.rehearsal import Rehearsal
from nbguard.scene.source import Site
from nbguard.scene.values import UNKNOWN, evaluate
from nbguard.scene.wrapper_calls import WrapperCall


def only_call(call: WrapperCall) -> Site:
    """The user's call of the wrapper, if the running code has no other that would need the same edit."""
    if call.caller is None:
        raise CannotPatch("a library calls the wrapper")
    own = call.caller.site
    for code in set(call.scene.running_code) - set(call.model_code):
        # A function may be handed the wrapper under any name.
        names = {own.at(own.node.func).text, *(arg.node.arg for arg in code.find(ast.arg, nested=False))}
        for site in code.find(ast.Call, nested=False):
            function = site.at(site.node.func)
            if site != own and (function.text in names or evaluate(function.node, code.source.globals) is call.wrapper):
                raise CannotPatch("the wrapper may be called elsewhere too")
    return own


def edited_call(joining: Joining, cell: NextCell, title: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Patch:
    """The patch, if the wrapper works with the arguments that the edited call gives it."""
    call = joining.call
    pieces = Rehearsal(WrapperCall(call.scene, call.wrapper, args, kwargs, "replica", None)).pieces
    if pieces is UNKNOWN:
        raise CannotPatch("the replicas still fail")
    found = joining.rehearsal.compare(pieces)
    if not all(seam.joins_by_itself(call.wrapper.dim) for seam in found.values()):
        raise CannotPatch("the outputs need more than this")
    checked, _ = joining.verdict(joining.gather(cell, None, pieces), found)
    ending, restart = continue_training(cell)
    effect = f"Every row and {joining.all_gpus} are used. {restart}"
    return cell.patch(title + ending, safety="safe", effect=effect, checked=checked)
