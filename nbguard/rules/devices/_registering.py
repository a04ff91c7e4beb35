"""Make plain tensor attributes into buffers or parameters: in the user's `__init__`, and on the live model."""

import ast
from collections.abc import Callable
from typing import Any

from torch import nn

from nbguard.patching.anchors import anchor
from nbguard.patching.errors import CannotPatch, first_of
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import continue_training
from nbguard.report import Patch
from nbguard.report.wording import code, listed
from nbguard.rules.devices._model_edits import ModelEdits
from nbguard.rules.devices._stray import Origin, Stray
from nbguard.rules.devices._trial import rehearse
from nbguard.scene.code_search import self_attributes
from nbguard.scene.kinds import is_optimizer, is_pretrained_model, is_tensor
from nbguard.scene.reach import literal, steps_to
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site, called_name

_AS_BUFFER = '''
def make_buffer(module, name, device):
    """Turn a plain tensor attribute of a model that already exists into a buffer."""
    tensor = getattr(module, name)
    delattr(module, name)
    module.register_buffer(name, tensor.to(device), persistent=False)
'''
_AS_PARAMETER = '''
def make_parameter(module, name, device):
    """Turn a plain tensor attribute of a model that already exists into a parameter."""
    setattr(module, name, {parameter}(getattr(module, name).detach().to(device)))
    return getattr(module, name)
'''

Attribute = tuple[str, str]  # a module, as `named_modules` calls it, and the name of its attribute


def stores_of(scene: Scene, module: Any, name: str) -> list[Site]:
    """Where a module's own methods assign to one of its attributes."""
    sites = (site for method in scene.definitions(module) for site in self_attributes(method, ast.Store))
    return [site for site in sites if site.node.attr == name]


def register_buffers(stray: Stray, name: str) -> Patch | None:
    return first_of(lambda: _buffers(stray, name, set()), lambda: _buffers(stray, name, {Origin.MADE, Origin.PINNED}))


def _buffers(stray: Stray, name: str, other_faults: set[Origin]) -> Patch:
    edits = ModelEdits(stray, NextCell(stray.scene))
    if is_pretrained_model(edits.model):
        raise CannotPatch("`from_pretrained` leaves a buffer that is not in the checkpoint uninitialised")
    read = {site.node.attr for method in edits.methods for site in self_attributes(method)}
    stores = {found: store for found, store in _set_once(edits, read).items() if not store.statement.calls("Parameter")}
    names = dict.fromkeys(attribute for _, attribute in stores)
    if name not in names:
        raise CannotPatch("the attribute is not a single tensor that only `__init__` sets")
    for store in dict.fromkeys(stores.values()):
        holder, value = store.at(store.node.value), store.at(store.statement.node.value)
        arguments = f"{literal(store.node.attr)}, {value.text}, persistent=False"
        edits.cell.replace(store.statement, f"{holder.text}.register_buffer({arguments})")
    helper = _convert_live(edits, list(stores), "make_buffer", _AS_BUFFER, lambda call: call)
    edits.sweep(other_faults)
    checked = rehearse(edits.cell, stray.frame, lambda model: _convert(model, list(stores), helper, edits))
    title = f"Register {listed(map(code, names))} with `register_buffer`"
    return edits.patch(title, checked, " Its `state_dict` stays as it is.")


def register_parameter(stray: Stray, name: str) -> Patch:
    edits = ModelEdits(stray, NextCell(stray.scene))
    cell, stores = edits.cell, _set_once(edits, {name})
    for store in dict.fromkeys(stores.values()):
        value = store.at(store.statement.node.value)
        parameter = value.at(getattr(getattr(value.node, "func", None), "value", value.node))
        if called_name(value.node) not in ("to", "cuda") or called_name(parameter.node) != "Parameter":
            raise CannotPatch("the parameter is changed in more than its device")
        cell.replace(value, parameter.text)
    if not stores:
        raise CannotPatch("the attribute is not a single tensor that only `__init__` sets")
    template = _AS_PARAMETER.format(parameter=cell.imported("torch.nn", "Parameter"))
    helper = _convert_live(edits, list(stores), "make_parameter", template, _trained_by_old_optimizer(edits))
    checked = rehearse(cell, stray.frame, lambda model: _convert(model, list(stores), helper, edits))
    ending, restart = continue_training(cell)
    effect = f"{code(name)} keeps its values, is trained from now on, and joins the `state_dict`. {restart}"
    return cell.patch(f"Keep {code(name)} a parameter{ending}", safety="safe", effect=effect, checked=checked)


def _trained_by_old_optimizer(edits: ModelEdits) -> Callable[[str], str]:
    """An optimizer that exists already has to be told of a new parameter."""
    weights = set(map(id, edits.model.parameters()))
    for optimizer in edits.stray.scene.live(is_optimizer):
        if any(id(weight) in weights for group in optimizer.param_groups for weight in group["params"]):
            place = anchor(edits.cell, optimizer)
            if place.survives(optimizer):
                group = f'{place.name(optimizer)}.param_groups[0]["params"]'
                return lambda call: f"{group}.append({call})"
    return lambda call: call


def _set_once(edits: ModelEdits, names: set[str]) -> dict[Attribute, Site]:
    """The plain tensors of these names that `__init__` alone assigns, each in a statement of its own."""
    found = {}
    for path, module in edits.model.named_modules():
        for name in sorted(name for name in names if is_tensor(vars(module).get(name))):
            match stores_of(edits.stray.scene, module, name):
                case [store] if store.scope.node.name == "__init__" and getattr(
                    store.statement.node, "targets", None
                ) == [store.node]:
                    found[path, name] = store
    return found


def _convert_live(
    edits: ModelEdits, attributes: list[Attribute], wish: str, template: str, statement: Callable[[str], str]
) -> Any:
    """Add the lines that convert a model which the patch does not build anew. Returns the helper, for a trial."""
    cell, model = edits.cell, edits.model
    try:
        place = anchor(cell, model)
    except CannotPatch:
        place = None
    if place is None or not place.survives(model):
        scope: dict[str, Any] = {**cell.scene.notebook.namespace, "Parameter": nn.Parameter}
        exec(template, scope)
        return scope[wish]
    helper, name = cell.define(wish, template), place.name(model)
    device = f"next({name}.parameters()).device" if any(True for _ in model.parameters()) else literal(_home(edits))
    calls = (
        f"{helper}({name}{steps_to(model, path)}, {literal(attribute)}, {device})" for path, attribute in attributes
    )
    place.insert("\n".join(map(statement, calls)))
    return cell.helper(helper)


def _home(edits: ModelEdits) -> str:
    call = edits.stray.scene.replica_call
    return call.devices[0] if call else str(edits.stray.devices[1])


def _convert(model: nn.Module, attributes: list[Attribute], helper: Any, edits: ModelEdits) -> None:
    for path, name in attributes:
        helper(model.get_submodule(path), name, _home(edits))
