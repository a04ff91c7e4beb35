"""A 4-bit layer of bitsandbytes is called before it has been quantized.

`Linear4bit` starts with a plain float weight, so that trained weights can be loaded into it. It quantizes that weight
when it is moved with `.to(device)` or `.cuda()`. Making it with `device="cuda"` does not count, and a plain parameter
that is assigned to its `weight` is never quantized. Called too early, it fails with a bare `AssertionError`.

    quantized.load_state_dict(plain.state_dict())
    quantized.to("cuda")

A 4-bit weight does not learn. Load the trained weights first, and move the model once it has all its layers.
"""

import ast

import torch
from torch import nn

from nbguard.analysis.step.layer_calls import layer_calls, layer_name, original_layer
from nbguard.integrations.quantization import awaits_quantizing, is_as_initialized, is_quantized_by_moving
from nbguard.live.kinds import is_pretrained_model
from nbguard.live.object_paths import literal
from nbguard.patching.anchors import anchor, before_training, survives
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.remaking import code_behind
from nbguard.patching.syntax import operand
from nbguard.patching.trainers import restarting_patch, resuming_patch
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, counted
from nbguard.scene.scene import Scene
from nbguard.source.sites import Site, called_name

_LAYERS = ("Linear4bit", "LinearNF4", "LinearFP4")
_LOADS = ("load_state_dict", "copy_")
_ONE_GPU = "Then use it without DataParallel, which does not copy a 4-bit layer's scales to the other GPUs."
_RANDOM = "Its weight looks like the random one of a new layer, and a 4-bit weight does not learn."
_COPY = "Give each new layer the weights of the one that it replaces, with `new.load_state_dict(old.state_dict())`."


def check(scene: Scene) -> Finding | None:
    if not isinstance(scene.error, AssertionError | AttributeError | ValueError):
        return None
    call = next(reversed(scene.shared(layer_calls)), None)
    if call is None or call.forward is None or call.input is None or scene.frames[-1].is_users:
        return None
    layer, device = original_layer(scene, call.module), call.input.device
    if not awaits_quantizing(layer):
        return None
    model = next((model for model in scene.models if layer in model.modules()), layer)
    name, own, weight = layer_name(scene, model), layer_name(scene, layer), layer.get_parameter("weight")
    waiting = list(filter(awaits_quantizing, model.modules()))
    facts = {"model": name, "layer": own, "unquantized_layers": len(waiting)}
    state = f"{code(own)} still has a {str(weight.dtype).removeprefix('torch.')} weight of {tuple(weight.shape)}"
    if not is_quantized_by_moving(weight):
        return Finding(
            title=f"{code(own)} is a 4-bit layer, and its weight was replaced by one that is not quantized",
            cause=f"{state}, and no scales. bitsandbytes quantizes only a new weight of its own class, `Params4bit`, "
            "so moving this one does not help.",
            facts=facts,
            patches=() if scene.replica_call else attempts(lambda: _keep_own_weight(scene, model)),
            manual_fix="Make the layer again. Copy the values with `load_state_dict`, not by assigning to `weight`, "
            "and then call `.to(device)`.",
        )
    others = f" In all, {counted(len(waiting), 'layer')} are not quantized." if len(waiting) > 1 else ""
    is_random = is_as_initialized(weight)
    has_lost_weights = is_random and any(map(is_pretrained_model, model.modules()))  # moving it would hide that
    return Finding(
        title=f"{code(name)} is called before bitsandbytes has quantized it",
        cause=f"{state}, and no scales. bitsandbytes quantizes a layer when it is moved with `.to(device)` or "
        f"`.cuda()`, and this one was never moved after it was made.{others}" + f" {_RANDOM}" * is_random,
        facts=facts,
        patches=() if has_lost_weights or scene.replica_call else attempts(lambda: _move(scene, model, device)),
        manual_fix=f"{_COPY} " * has_lost_weights
        + f"Call {code(f'{name}.to(device)')} once it has all its layers and their weights."
        + f" {_ONE_GPU}" * bool(scene.replica_call),
    )


def _keep_own_weight(scene: Scene, model: nn.Module) -> Patch:
    """The lost weight held the layer's settings, so only code that makes the layer again can be mended."""
    cell = NextCell(scene)
    stores = [
        (site.at(site.node.targets[0]), site.at(site.node.value))
        for scope in scene.running_code
        if scope.calls(*_LAYERS, nested=False)
        for site in scope.find(ast.Assign, nested=False)
        if _sets_weight_of_new_layer(scene, site)
    ]
    if not stores or survives(cell, model):
        raise CannotPatch("the cell does not make the layers")
    for target, value in stores:
        cell.replace(target, f"{target.text}.data")
        cell.replace(value, f"{operand(value)}.data")
    effect = "Each 4-bit layer keeps its own kind of weight, with the values that you give it."
    return restarting_patch(cell, f"Assign to {code(f'{stores[0][0].text}.data')}", safety="safe", effect=effect)


def _sets_weight_of_new_layer(scene: Scene, site: Site) -> bool:
    match site.node.targets:
        case [ast.Attribute(attr="weight", value=ast.Name() as layer)] if not site.calls("Params4bit"):
            made = scene.tracer.assigned(site.at(layer))
            return made is not None and called_name(made.node) in _LAYERS
    return False


def _move(scene: Scene, model: nn.Module, device: torch.device) -> Patch:
    settled = (layer for layer in model.modules() if not awaits_quantizing(layer))
    if {weight.device for layer in settled for weight in layer.parameters(recurse=False)} - {device}:
        raise CannotPatch("the rest of the model is elsewhere, and may be meant to stay there")
    cell = NextCell(scene)
    name, statement = before_training(cell, model)
    move, remark = f".to({literal(str(device))})", "  # quantizes the 4-bit layers"
    if any(site.calls(*_LOADS) for site in code_behind(scene, [statement])):  # as in `main()`
        place = anchor(cell, model, after_calls=_LOADS)
        name = place.name(model)
        place.insert(name + move + remark)
    else:
        cell.insert_before(statement, name + move + remark)
    effect = "The weights that the 4-bit layers hold at that point are rounded to 4 bits, on the device of their input."
    return resuming_patch(cell, f"Call {code(name + move)} before it is used", safety="safe", effect=effect)
