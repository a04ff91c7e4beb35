"""The layer that refused its input, and the place to change that input."""

from typing import Any

from torch import Tensor, nn

from nbguard.analysis.operands.ways import Way, failed_operands, shape_of
from nbguard.analysis.operands.written import one_line
from nbguard.analysis.step.layer_calls import layer_calls
from nbguard.integrations.modules import LayerCall, is_batch_norm, is_convolution
from nbguard.live.objects import is_users
from nbguard.patching.errors import CannotPatch
from nbguard.patching.next_cell import NextCell
from nbguard.patching.origins import edited
from nbguard.patching.syntax import operand
from nbguard.report import Patch
from nbguard.report.wording import code
from nbguard.scene.scene import Scene
from nbguard.source.sites import Site

_SYMPTOMS = ("shapes cannot be multiplied", "channels", "input_size", "running_mean", "normalized_shape", "D input")
_BIAS_MISFITS = "The expanded size"  # a 4-bit layer first turns its weight round, if the input fits it that way


def refusing_call(scene: Scene) -> LayerCall | None:
    calls = scene.shared(layer_calls) if scene.says(*_SYMPTOMS, _BIAS_MISFITS) else []
    if calls and not scene.says(*_SYMPTOMS) and not isinstance(calls[-1].module, nn.Linear):
        return None
    return calls[-1] if calls and calls[-1].input is not None and not is_users(type(calls[-1].module)) else None


def size_setting(layer: Any) -> tuple[str, int, int] | None:
    """The argument that says what a layer takes, its value, and the dimension of a batch that it is about."""
    if isinstance(layer, nn.Linear):
        return "in_features", layer.in_features, -1
    if isinstance(layer, nn.RNNBase):
        return "input_size", layer.input_size, -1
    if isinstance(layer, nn.LayerNorm) and len(layer.normalized_shape) == 1:
        return "normalized_shape", layer.normalized_shape[0], -1
    if is_convolution(layer):
        return "in_channels", layer.in_channels, 1
    return ("num_features", layer.num_features, 1) if is_batch_norm(layer) else None


def argument_of(call: LayerCall) -> Site | None:
    is_first = call.use is not None and call.args[:1] and call.args[0] is call.input
    return call.use.site.argument(None, 0) if call.use and is_first else None


def entry_of(scene: Scene, tensor: Tensor, *, outermost: bool = True) -> Site | None:
    """Where the user's code passes a tensor of this shape to one of the running modules."""
    calls = [call for call in scene.shared(layer_calls) if call.input is not None and call.input.shape == tensor.shape]
    return next(filter(None, map(argument_of, calls if outermost else calls[::-1])), None)


def way_into(scene: Scene, tensor: Tensor, site: Site | None) -> Way:
    recorded = next((way for way in scene.shared(failed_operands)[:1] if shape_of(way.value) == shape_of(tensor)), None)
    if recorded and recorded.made and site is None:
        return Way.of(scene, "its input", tensor)
    return Way.of(scene, one_line(site) if site else "its input", tensor, site)


def with_method(scene: Scene, site: Site | None, method: str, effect: str = "The values are not changed.") -> Patch:
    if site is None:
        raise CannotPatch("the user's code does not pass this tensor itself")
    title = f"Pass {code(f'{one_line(site)}.{method}')}"
    return edited(NextCell(scene), {site: f"{operand(site)}.{method}"}, title, effect)


def unbatched_image(scene: Scene) -> Tensor | None:
    """The model's input, if it is one [channels, height, width] image, which its first convolution takes as such."""
    calls = scene.shared(layer_calls)
    given = calls[0].input if calls else None
    first = next((layer for layer in calls[0].module.modules() if size_setting(layer)), None) if calls else None
    is_image = given is not None and given.dim() == 3 and isinstance(first, nn.Conv2d)
    if given is None or not is_image or len(given) != getattr(first, "in_channels", None):
        return None
    failed = next(iter(scene.shared(failed_operands)), None)
    convolved = [one for one in failed.made if one.operation.name == "conv2d"] if failed else []
    is_unbatched = (
        convolved[-1].tensor.dim() == 3 if convolved else calls[-1].input is not None and calls[-1].input.dim() == 3
    )
    return given if is_unbatched else None
