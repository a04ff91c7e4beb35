"""An operation is given a dtype or a device that it does not take, for a reason that no other rule knows.

Most operations need all their tensors on one device. Layers and matrix products also need one dtype, a mean needs
floats, and a mask needs booleans. The line that fails is seldom the one that made the odd tensor, so the report follows
each operand back to where it got its dtype or its device.
"""

import ast
import re
from functools import partial

import torch

from nbguard.analysis.operands.ways import Way, failed_operands, type_of
from nbguard.analysis.operands.written import failing_site, one_line
from nbguard.analysis.step.replay import failed_replay
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.origins import edited
from nbguard.patching.syntax import operand
from nbguard.report import Finding, Patch
from nbguard.report.figures import Paths
from nbguard.report.wording import code, listed
from nbguard.scene.scene import Scene

FALLBACK = True
THOROUGH = True

_DEVICES = re.compile(r"same device|two devices")
_DTYPES = re.compile(
    r"same dtype|scalar type|[Ff]ound dtype|(?:Input|weight) type \(|can't be cast|dtypes match"
    r"|(?P<floats>could not infer output dtype|only support floating point"
    r"|not implemented for '(?:Long|Int|Byte|Bool)')"
    r"|(?P<mask>only supports boolean masks|condition to be a boolean tensor)"
)


def check(scene: Scene) -> Finding | None:
    said, of_devices = _DTYPES.search(scene.message[:400]), _DEVICES.search(scene.message[:400])
    failing = failing_site(scene) if said or of_devices else None
    ways = scene.shared(failed_operands) if failing else []
    replayed = scene.shared(failed_replay) if ways else None
    needs = said.lastgroup if said else None
    if failing is None or replayed is None or (len({type_of(way.value) for way in ways}) < 2 and not needs):
        return None
    aspect = "device" if len({way.value.device for way in ways if way.value.dim()}) > 1 else "dtype"
    distinct = list({getattr(way.value, aspect): way for way in reversed(ways)}.values())[::-1]
    name = replayed[1].operations[-1].name.strip("_")
    distinct = ways[name != "where" :][:1] if needs == "mask" else distinct
    wanted = {"floats": "floats", "mask": "a boolean mask"}.get(needs or "", f"one {aspect}")
    return Finding(
        title=f"{code(name)} needs {wanted}, and is given {listed(type_of(way.value) for way in distinct)}",
        cause=f"It fails in {code(one_line(failing))}. " + " ".join(_history(way, aspect) for way in distinct),
        facts={"operation": name, "operands": {way.name[:80]: type_of(way.value) for way in ways}},
        patches=attempts(*(partial(_cast, way, ways, needs, name) for way in ways if aspect == "dtype"))[:1],
        manual_fix=f"Give the tensor the right {aspect} where it is made, unless another tensor is meant here.",
        figure=Paths(tuple(way.drawn() for way in distinct)),
    )


def _history(way: Way, aspect: str) -> str:
    change = way.last_change(lambda tensor: getattr(tensor, aspect))
    source = f", from {change.words(way.scene)}" if change else f", from {way.source_words}" if way.source_words else ""
    is_its_own = change is not None and change.label(way.scene) == way.name
    return f"{code(way.name)} is {type_of(way.value)}{'' if is_its_own else source}."


def _cast(way: Way, others: list[Way], needs: str | None, operation: str) -> Patch:
    """Only a cast that keeps every value, or that rounds NumPy's float64 to the float32 of all the rest."""
    tensor, change = way.value, way.last_change(lambda one: one.dtype)
    maker = change.operation.name if change else ""
    rest_is_single = {other.value.dtype for other in others if other is not way} == {torch.float32}
    if needs == "mask":
        cast = "bool" if way is others[operation != "where"] and bool(((tensor == 0) | (tensor == 1)).all()) else None
    elif needs == "floats":
        cast = "float" if way is others[0] and operation in ("mean", "std", "var", "norm") else None
    else:
        is_from_numpy = tensor.dtype is torch.float64 and maker in ("", "tensor", "as_tensor")
        cast = (
            "float" if rest_is_single and not tensor.requires_grad and (is_from_numpy or maker == "one_hot") else None
        )
    if cast is None or way.site is None:
        raise CannotPatch("no cast is known to keep the meaning")
    text = f"{operand(way.site)}.{cast}()"
    effect = "Its values are rounded to float32." if tensor.dtype is torch.float64 else "The values are the same."
    site, title = way.site, f"Use {code(' '.join(text.split()))}"
    if (outer := site.parent) and isinstance(outer.node, ast.Attribute):  # it has its brackets already
        site, method = outer, outer.node.attr
        text = f"{site.text.removesuffix(method)}{cast}().{method}"
    return edited(NextCell(way.scene), {site: text}, title, effect)
