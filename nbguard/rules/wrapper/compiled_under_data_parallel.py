"""DataParallel copies a module that `torch.compile` has wrapped, which breaks the model itself.

The wrapper that `torch.compile` returns passes every assignment on to the model inside it. DataParallel makes a replica
by copying a module and assigning it new layers and weights, so here the real model loses its own. It then fails with a
missing attribute or an endless recursion, and goes on failing on one GPU too.

Make the model again, and leave out `torch.compile` or DataParallel. DistributedDataParallel takes a compiled model.
"""

import ast

import torch
from torch import nn

from nbguard.analysis.code_search import CodeSearch
from nbguard.integrations.compilers import broken_by_replicating
from nbguard.integrations.data_parallel import running_wrapper
from nbguard.integrations.modules import is_replica
from nbguard.live.dataflow import binds
from nbguard.live.object_paths import walk
from nbguard.patching.anchors import anchor
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.report import Finding, Patch
from nbguard.report.wording import code
from nbguard.scene.scene import Scene

BEFORE = "attribute-is-no-buffer"


def check(scene: Scene) -> Finding | None:
    wrapper = running_wrapper(scene.frames)
    broken = [] if wrapper is None else broken_by_replicating(wrapper)
    if wrapper is None or not broken:
        return None
    kind, gpus = type(broken[0]).__name__, len(wrapper.device_ids)
    by_trainer = scene.trainer_chose_replicas
    name = scene.name_of(wrapper.module if by_trainer else wrapper) or "model"
    copier = f"Trainer found {gpus} GPUs, and its DataParallel" if by_trainer else "DataParallel"
    return Finding(
        title=f"DataParallel cannot copy the compiled {code(kind)} in {code(name)}",
        cause=(
            f"{copier} gave each replica its own layers and weights, and the wrapper of `torch.compile` passed those "
            f"assignments on to the real {code(kind)}. That has now lost its layers and weights, on one GPU too."
        ),
        facts={"model": name, "compiled": kind, "gpus": gpus},
        patches=attempts(lambda: _leave_uncompiled(scene, broken)),
        manual_fix="Run the cell that makes the model again, without `torch.compile` or without DataParallel. To "
        "compile and use every GPU, start one process for each, with DistributedDataParallel.",
    )


def _leave_uncompiled(scene: Scene, broken: list[nn.Module]) -> Patch:
    cell, search = NextCell(scene), scene.shared(CodeSearch)
    calls = [call for call in search.find(ast.Call) if search.value(call.at(call.node.func)) is torch.compile]
    if len(broken) > 1 or len(calls) != 1 or not calls[0].node.args or not cell.can_edit(calls[0]):
        raise CannotPatch("no single call compiled it")
    rebound = set().union(*map(binds, scene.running_code))
    kept = walk((name, value) for name, value in scene.user_frames[0].globals.items() if name not in rebound)
    # The real model is marked as a replica too, since its compiled wrapper passed that assignment on.
    if any(is_replica(path.value) for path in kept.values()) or anchor(cell, broken[0]).survives(broken[0]):
        raise CannotPatch("the cell would go on with the broken model")
    call, statement = calls[0], calls[0].statement
    model = call.at(call.node.args[0])
    if ast.unparse(statement.node) == f"{ast.unparse(model.node)} = {ast.unparse(call.node)}":
        cell.remove(statement)
    else:
        cell.replace(call, model.text)
    return cell.patch("Leave out `torch.compile`", safety="safe", effect="The cell makes the model again, uncompiled.")
