"""`forward` stores something on `self`, but under DataParallel `self` is a copy that is thrown away.

For every batch, DataParallel makes a replica of the model for each GPU and runs `forward` on those. An assignment such
as `self.kl = …` lands on the replicas, and the original keeps what `__init__` gave it.

Return the value from `forward`, and it is gathered like any other output:

    reconstruction, kl = model(x)
    loss = mse(reconstruction, x) + kl.mean()

Do not silence the error by starting the attribute at 0. It would stay 0, and the model would train without that term.
"""

import ast
import math
from dataclasses import dataclass
from typing import Any

from torch import nn

from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import continue_training
from nbguard.report import Finding, Patch
from nbguard.report.figures import Grid, Lane, Remark
from nbguard.report.wording import code, listed
from nbguard.rules.replicas._calls import route_through
from nbguard.scene.code_search import CodeSearch, forward_code, method_variables, qualified_name, self_attributes
from nbguard.scene.kinds import is_tensor
from nbguard.scene.lost_state import LostState, reads_of, stores_in_forward
from nbguard.scene.nested import leaves
from nbguard.scene.reach import literal, steps_to
from nbguard.scene.reductions import agreed_reduction, measured_reduction, written_reduction
from nbguard.scene.rerunning_calls import FinishedCall
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site
from nbguard.scene.values import UNKNOWN

_KEEPING = '''
def call_keeping_state(wrapper, *args, **kwargs):
    """Call a DataParallel model step by step, and give the original what `forward` stored on its replicas."""
    if not isinstance(wrapper, {parallel}) or len(wrapper.device_ids) < 2:
        return wrapper(*args, **kwargs)
    args, kwargs = wrapper.scatter(args, kwargs, wrapper.device_ids)
    replicas = wrapper.replicate(wrapper.module, wrapper.device_ids[: len(args)])
    outputs = wrapper.parallel_apply(replicas, args, kwargs)
{keeping}
    return wrapper.gather(outputs, wrapper.output_device)
'''
_KEEP = """\
    for path in [{paths}]:
        module, parts = wrapper.module.get_submodule(path), [r.get_submodule(path).{name} for r in replicas]
        module.{name} = {joined}"""
_KEEP_ONE = """\
    module, parts = wrapper.module{steps}, [replica{steps}.{name} for replica in replicas]
    module.{name} = {joined}"""
_GATHER = "wrapper.gather(parts, wrapper.output_device)"


def check(scene: Scene) -> Finding | None:
    lost = scene.shared(LostState.find)
    if lost is None:
        return None
    stored, read, gpus = lost.store.text, lost.read.text, len(lost.wrapper.device_ids)
    line, function = lost.store.location, qualified_name(lost.store.scope)
    left = (
        "does not exist"
        if lost.value is UNKNOWN
        else "is stale"
        if is_tensor(lost.value)
        else f"is still {code(lost.value)}"
    )
    is_trainers = scene.trainer_run is not None and lost.wrapper.module is scene.trainer_run.trainer.model
    wrapped = f"Trainer used DataParallel because it found {gpus} GPUs. It" if is_trainers else "DataParallel"
    lanes = [Lane(f"replica on cuda:{gpu}", None, (Remark("set, then discarded"),)) for gpu in lost.wrapper.device_ids]
    return Finding(
        title=f"{code(stored)} is set on DataParallel's replicas, and {code(read)} never gets it",
        cause=(
            f"{code(function)} assigns {code(stored)} ({line.source}, line {line.line}). {wrapped} runs `forward` on "
            f"a copy of the model on each GPU, and throws the copies away. On the original, {code(read)} {left}."
        ),
        facts={"attribute": lost.name, "set_in": function, "read_as": read, "gpus": gpus},
        patches=attempts(lambda: _keep_state(scene, lost)),
        advice=f"The lasting remedy is to return {code(lost.name)} from `forward`, "
        "so that it is gathered like any other output.",
        figure=Grid((lost.name,), (*lanes, Lane("original", None, (Remark(left.replace("`", ""), faulty=True),)))),
    )


@dataclass(frozen=True)
class _State:
    name: str
    store: Site
    modules: list[nn.Module]
    paths: list[str]


def _keep_state(scene: Scene, lost: LostState) -> Patch:
    cell, search, model = NextCell(scene), scene.shared(CodeSearch), lost.wrapper.module
    stores, inside = stores_in_forward(scene, model), forward_code(scene, model)
    reads = [lost.read, *reads_of(scene.running_code, stores)]
    reads = [site for site in dict.fromkeys(reads) if site.scope not in inside]
    calls = (
        FinishedCall.read(lost.wrapper, call, search.variables(call.scope)) for call in search.calls_of(lost.wrapper)
    )
    call, blocks = next(filter(None, calls), None), []
    for name in dict.fromkeys(site.node.attr for site in reads):
        store, modules = stores[name]
        paths = [path for path, module in model.named_modules() if module in modules]
        blocks.append(_keeping(cell, _State(name, store, modules, paths), call, model))
    template = _KEEPING.format(parallel=cell.imported("torch.nn", "DataParallel"), keeping="\n".join(blocks))
    route_through(cell, lost.wrapper, cell.define("call_keeping_state", template))
    for holder in (site.at(site.node.value) for site in reads):
        if search.value(holder) is lost.wrapper and cell.can_edit(holder):
            cell.replace(holder, f"{holder.text}.module")
    names = listed(code(name) for name in dict.fromkeys(site.node.attr for site in reads))
    ending, restart = continue_training(cell)
    effect = f"The original gets {names} for the whole batch, with gradients, and all the GPUs work. {restart}"
    checked = f"a trial forward pass shows how {names} depends on the rows, and so how to join it" if call else None
    return cell.patch(f"Gather {names} from the replicas{ending}", safety="safe", effect=effect, checked=checked)


def _keeping(cell: NextCell, state: _State, call: FinishedCall | None, model: nn.Module) -> str:
    def stored(stand_in: nn.Module, _: Any) -> dict[str, Any]:
        return {path: vars(stand_in.get_submodule(path)).get(state.name) for path in state.paths}

    once, twice = (call.run(stored, copies=copies) if call else UNKNOWN for copies in (1, 2))
    paths = state.paths if once is UNKNOWN else [path for path in state.paths if once[path] is not None]
    if not paths or (call and twice is UNKNOWN):
        raise CannotPatch("a forward pass does not set it")
    values = (once[paths[0]], twice[paths[0]]) if call else (UNKNOWN, UNKNOWN)
    joined = _joined(cell.imported("torch"), state, *values, before=vars(model.get_submodule(paths[0])).get(state.name))
    if len(paths) == 1:
        return _KEEP_ONE.format(steps=steps_to(model, paths[0]), name=state.name, joined=joined)
    return _KEEP.format(paths=", ".join(map(literal, paths)), name=state.name, joined=joined)


def _joined(torch_name: str, state: _State, once: Any, twice: Any, before: Any) -> str:
    """Code that makes one value of the replicas' `parts`, going by the value for some rows and for twice as many."""
    statement = state.store.statement
    written = written_reduction(statement.at(statement.node.value), method_variables(statement.scope, state.modules[0]))
    is_running_total = (
        isinstance(statement.node, ast.AugAssign) and type(before) in (int, float) and not _is_reset(state)
    )
    stacked = f"{torch_name}.stack([part.to(wrapper.output_device) for part in parts])"
    if once is UNKNOWN:
        return f"{_GATHER} if parts[0].dim() else {stacked}.{written or 'mean'}()"
    if type(once) in (int, float):
        start = before if is_running_total else 0
        doubles = math.isclose(twice - start, 2 * (once - start), rel_tol=1e-3)
        if doubles and is_running_total:
            return f"module.{state.name} + sum(part - module.{state.name} for part in parts)"
        return "sum(parts)" if doubles and once else "parts[0]" if type(once) is int else "sum(parts) / len(parts)"
    if is_running_total:
        raise CannotPatch("a running total would be on the first GPU for the next batch")
    if is_tensor(once) and once.shape == twice.shape:
        reduction = agreed_reduction(measured_reduction(once, twice), written, once)
        if once.dim() and reduction in ("max", "min"):
            raise CannotPatch("it is neither a mean nor a sum")
        return f"{stacked}.{reduction}({'0' if once.dim() else ''})"
    pairs = list(zip((leaf for _, leaf in leaves(once)), (leaf for _, leaf in leaves(twice)), strict=False))
    if pairs and all(is_tensor(a) and a.dim() and b.shape == (2 * len(a), *a.shape[1:]) for a, b in pairs):
        return _GATHER
    raise CannotPatch("the replicas' values cannot be joined")


def _is_reset(state: _State) -> bool:
    """Whether the same method first gives the attribute a fresh value, before it adds to it."""
    stores = (site for site in self_attributes(state.store.scope, ast.Store) if site.node.attr == state.name)
    return any(isinstance(site.statement.node, ast.Assign) for site in stores)
