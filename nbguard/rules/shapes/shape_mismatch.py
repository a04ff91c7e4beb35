"""Two shapes do not fit, for a reason that no other rule knows.

Each operation has its own demands:

    a + b, a * b       sizes are compared from the last dimension back, and must be equal or 1
    a @ b, nn.Linear   the last size of the input must be the number of features that the other side takes
    torch.cat          all sizes must be equal, but for the dimension that is joined
    view, reshape      the sizes must multiply to the number of values

The line that fails is often not the line that is wrong, so the report follows each operand back to where it got its
size. `%%shapes` shows every module's shapes for one step.
"""

import ast
import re
from dataclasses import dataclass, replace
from itertools import groupby

from torch import Tensor

from nbguard.analysis.operands.ways import Way, failed_operands, shape_of
from nbguard.analysis.operands.written import parts_of, written_operands
from nbguard.analysis.step.layer_calls import layer_calls, layer_name, original_layer
from nbguard.analysis.step.replay import failed_replay
from nbguard.integrations.modules import LayerCall, is_replica, is_torchs
from nbguard.live.frames import Frame
from nbguard.live.kinds import is_tensor
from nbguard.live.nested import tensors
from nbguard.live.tensor_calls import is_function_call
from nbguard.live.tracing import Use
from nbguard.report import Finding
from nbguard.report.figures import Paths
from nbguard.report.wording import code, listed
from nbguard.rules.collation.messages import tensors_differ_in_shape
from nbguard.rules.scatter.messages import HIDDEN_STATE
from nbguard.rules.shapes import messages
from nbguard.rules.shapes._evidence import shapes_figure, spelt
from nbguard.scene.scene import Scene
from nbguard.source.sites import Site, called_name

FALLBACK = True

_DIMENSIONS = r"Dimension out of range|number of dimensions in the tensor input|too many indices for tensor"
# The two sizes that clash are `a` and `b`. `broadcast`, `joined`, `inner` and `at` say which dimension has them.
_MESSAGES = (
    *messages.sizes_differ.patterns,
    *messages.joined_sizes_differ.patterns,
    *messages.product_misfits.patterns,
    r"batch2 tensor to be: \[\d+, (?P<a>\d+)\] (?P<inner>but) got: \[\d+, (?P<b>\d+)\]",
    r"Expected input batch_size \((?P<a>\d+)\) to match target batch_size \((?P<b>\d+)\)",
    *messages.channels_misfit.patterns,
    r"must be equal to input_size\. Expected (?P<b>\d+), got (?P<a>\d+)",
    r"running_mean should contain (?P<a>\d+) elements not (?P<b>\d+)",
    *messages.view_misfits.patterns,
    *tensors_differ_in_shape.patterns,
    rf"Given normalized_shape=|{HIDDEN_STATE}",
    r"[Tt]arget size|doesn't match the broadcast shape|The shape of the mask|Tensors must have same number of dim",
    r"size mismatch(?:, | \()got|Expected \dD .*input|expected \dD .*input|shape mismatch: ",
    r"Kernel size can't be greater|Output size is too small|input and target batch or spatial sizes",
    r"only batches of spatial targets|Index tensor must have the same number of dim|batch[12] must be a 3D",
    _DIMENSIONS,
)
_MOST_OPERANDS = 4


@dataclass
class _Operand:
    name: str
    shape: tuple[int, ...]


def check(scene: Scene) -> Finding | None:
    if not isinstance(scene.error, RuntimeError | ValueError | IndexError) or not scene.user_frames:
        return None
    match = next(filter(None, (re.search(pattern, scene.message[:1000]) for pattern in _MESSAGES)), None)
    frame = next((frame for frame in reversed(scene.frames) if _may_show(frame)), None) if match else None
    if match is None or frame is None or frame.site is None:
        return None
    layer = _failed_layer(scene, frame)
    operands = (_of_layer(scene, layer, frame.site) if layer else _operands(scene, frame, frame.site))[:_MOST_OPERANDS]
    expression, is_linear = " ".join(frame.site.text.split()), called_name(frame.site.node) == "linear"
    dims = _faulty_dims(match.groupdict(), operands, is_linear=is_linear)
    fault = _fault(scene, operands, dims, is_in_layer=layer is not None)
    if fault is None:
        return None
    shapes = listed(f"{code(operand.name)} is {spelt(operand.shape)}" for operand in operands)
    if layer:
        module = original_layer(scene, layer.module)
        shapes = (
            f"{code(layer_name(scene, module))} is {code(f'{type(module).__name__}({module.extra_repr()})')}. {shapes}"
        )
    part = (
        " Under DataParallel, these are one GPU's rows."
        if frame.in_replica or (layer and is_replica(layer.module))
        else ""
    )
    ways = _ways(scene, operands)
    origins = "".join(_origin(way, found) for way, found in zip(ways, dims, strict=False))
    lanes = ((op.name, op.shape, found) for op, found in zip(operands, dims, strict=True))
    paths = Paths(tuple(way.drawn(found, is_about_shape=True) for way, found in zip(ways, dims, strict=False)))
    return Finding(
        title=f"the shapes in {code(expression)} do not fit",
        cause=f"{shapes}. {fault}{origins}{_unused_field(scene, frame, operands)}{_from_the_input(scene, ways)}{part}",
        facts={"expression": expression[:200], "operands": {op.name[:80]: list(op.shape) for op in operands}},
        advice="Mend the operand that should have another size, at the step that gives it this one.",
        figure=paths if any(way.made or len(way.links) > 1 for way in ways) else shapes_figure(*lanes),
    )


def _unused_field(scene: Scene, frame: Frame, operands: list[_Operand]) -> str:
    """A field of the batch that would fit the loss, and that the loop never reads."""
    loop = frame.site.enclosing(ast.For) if frame.site and frame.is_users and scene.loss_call else None
    if loop is None:
        return ""
    read = {name.text for name in loop.find(ast.Name) if isinstance(name.node.ctx, ast.Load)} | {"_"}
    for name in loop.at(loop.node.target).find(ast.Name):
        value = frame.variables.get(name.text)
        alike = [one for one in operands if isinstance(value, Tensor) and shape_of(value) == one.shape]
        if name.text not in read and alike:
            return f" The loop never uses {code(name.text)}, which has the shape of {code(alike[0].name)}."
    return ""


def _ways(scene: Scene, operands: list[_Operand]) -> list[Way]:
    """The way of each operand, from the replay or else from the code; none unless all are known."""
    written = [Way.in_code(scene, one) for one in scene.shared(written_operands) if is_tensor(one.value)]
    known, ways = [*scene.shared(failed_operands), *written], []
    for operand in operands:
        alike = [way for way in known if shape_of(way.value) == operand.shape]
        if not alike:
            return []
        way = next((way for way in alike if way.name == operand.name), alike[0])
        known.remove(way)
        ways.append(replace(way, name=" ".join(operand.name.split())))
    return ways


def _origin(way: Way, dims: tuple[int, ...]) -> str:
    maker = way.sizer(dims[0]) if dims else way.last_change(shape_of)
    what = f"The {way.value.shape[dims[0]]:,}" if dims else "The shape"
    if maker is not None:
        before = "" if maker.source is None else f", which is given {spelt(maker.source.shape)}"
        return f" {what} of {code(way.name)} comes from {maker.words(way.scene)}{before}."
    if dims and way.loader is not None and shape_of(way.start)[:1] == (way.value.shape[dims[0]],):
        return f" {what} of {code(way.name)} is the number of rows in the batch."
    return f" {what} of {code(way.name)} comes from {way.source_words}." if way.source_words else ""


def _from_the_input(scene: Scene, ways: list[Way]) -> str:
    """The shapes that the model's input went through."""
    way = max(ways, key=lambda one: len(one.made), default=None)
    made = [one for one in reversed(way.made) if one.source is not None] if way else []
    layers = [one.operation.layer for one in made if one.operation.layer is not None]
    model = next((model for model in scene.models if layers and layers[0] in model.modules()), None)
    changes = [one for one in made if one.source is not None and one.source.shape != one.tensor.shape]
    if model is None or not changes or changes[0].source is None:
        return ""
    replayed, name = scene.shared(failed_replay), code(layer_name(scene, model))
    inside = (one for one in (replayed[1].operations if replayed else ()) if one.layer in model.modules())
    first = next((one.inputs[0] for one in inside if one.inputs), ())
    if first != shape_of(changes[0].source):
        return f" {name} starts from {spelt(first)}."
    ends = (list(group)[-1] for _, group in groupby(changes, lambda one: one.label(scene)))
    steps = [f"{spelt(one.tensor.shape)} after {code(one.label(scene))}" for one in ends]
    steps = steps if len(steps) <= _MOST_OPERANDS else [steps[0], "…", *steps[-2:]]
    return f" {name} starts from {spelt(first)}, which is {', '.join(steps)}."


def _may_show(frame: Frame) -> bool:
    """The user's code, or a library's model: inside torch itself, the operands have names that mean nothing."""
    return not is_torchs(frame) and frame.live is not None and frame.site is not None


def _fault(scene: Scene, operands: list[_Operand], dims: list[tuple[int, ...]], *, is_in_layer: bool) -> str | None:
    """What is wrong with the shapes, or None if there is nothing to add to the error's own message."""
    clashes = [(operand, found[0]) for operand, found in zip(operands, dims, strict=True) if found]
    if len({operand.shape[dim] for operand, dim in clashes}) > 1:
        sizes = [f"dimension {dim} of {code(operand.name)} is {operand.shape[dim]:,}" for operand, dim in clashes]
        return f"These must agree, but {listed(sizes)}."
    if operands and (asked := messages.view_misfits.search(scene.message)):
        return f"Its {int(asked[2]):,} values cannot be regrouped as [{asked[1]}]."
    is_telling = len(operands) > 1 or (operands and (is_in_layer or re.search(_DIMENSIONS, scene.message)))
    return f"torch says: {scene.message.splitlines()[0][:200].rstrip('. ')}." if is_telling else None


def _failed_layer(scene: Scene, frame: Frame) -> LayerCall | None:
    """The innermost call of a module, if it is one of torch's own layers that refused its input."""
    calls = scene.shared(layer_calls)
    is_inside = bool(calls) and scene.frames.index(frame) < _position(scene, calls[-1].forward)
    return calls[-1] if is_inside and calls[-1].input is not None and scene.loss_call is None else None


def _of_layer(scene: Scene, call: LayerCall, site: Site) -> list[_Operand]:
    layer, given, parts = original_layer(scene, call.module), call.input, _parts(site)
    assert given is not None
    is_spelt = parts and any(c.use and c.use.site == site and c.input is given for c in scene.shared(layer_calls))
    first = _Operand(parts[0].text if is_spelt else "input", tuple(given.shape))
    if scene.says(HIDDEN_STATE) and (states := list(tensors(call.args[1:]).values())):
        return [first, _Operand("state", tuple(states[0].shape))]
    weights = list(layer.named_parameters(recurse=False))[:1]
    return [first, *(_Operand(f"{layer_name(scene, layer)}.{part}", tuple(weight.shape)) for part, weight in weights)]


def _operands(scene: Scene, frame: Frame, site: Site) -> list[_Operand]:
    parts = _parts(site)
    if loss := scene.loss_call:
        names = [part.text for part in parts[-2:]] if len(parts) == 2 else ["input", "target"]
        return [_Operand(names[0], loss.scores_shape), _Operand(names[1], tuple(loss.target.shape))]
    values = [Use(part, frame).value for part in parts]
    known = [
        _Operand(part.text, tuple(v.shape)) for part, v in zip(parts, values, strict=True) if isinstance(v, Tensor)
    ]
    unknown = [part for part, value in zip(parts, values, strict=True) if part.find((ast.Call, ast.BinOp))]
    # Temporaries are gone by now, so the step is run again to see them.
    replayed = scene.shared(failed_replay) if unknown or not known else None
    shapes = replayed[1].operations[-1].inputs if replayed and replayed[1].operations else []
    named = [part for part, v in zip(parts, values, strict=True) if isinstance(v, Tensor) or part in unknown]
    if shapes and len(named) != len(shapes):
        is_list = parts and called_name(site.node) in ("cat", "concat", "stack", "hstack", "vstack")
        return [_Operand(f"{parts[0].text}[{n}]", shape) for n, shape in enumerate(shapes)] if is_list else known
    return [_Operand(part.text, shape) for part, shape in zip(named, shapes, strict=False)] or known


def _position(scene: Scene, frame: Frame | None) -> int:
    return scene.frames.index(frame) if frame else -1


def _parts(site: Site) -> list[Site]:
    """Of a call, only its positional arguments and the tensor whose method it is."""
    if not isinstance(site.node, ast.Call):
        return parts_of(site) if len(parts_of(site)) > 1 else []
    receiver, method = getattr(site.node.func, "value", None), getattr(site.node.func, "attr", "")
    is_tensors = receiver and hasattr(Tensor, method) and not is_function_call(site) and ast.unparse(receiver) != "self"
    nodes = [
        *([receiver] if is_tensors else []),
        *(node for arg in site.node.args for node in getattr(arg, "elts", [arg])),
    ]
    return [site.at(node) for node in nodes if node]


def _faulty_dims(said: dict[str, str], operands: list[_Operand], *, is_linear: bool) -> list[tuple[int, ...]]:
    if "a" not in said or len(operands) < 2:
        return [() for _ in operands]
    clash, shapes = {int(said["a"]), int(said["b"])}, [operand.shape for operand in operands]
    if "inner" in said:
        is_weight = is_linear or operands[1].name.endswith(".weight")
        return [(len(shapes[0]) - 1,), (max(len(shapes[1]) - 2 + is_weight, 0),), *(() for _ in shapes[2:])]
    if "broadcast" in said:
        places = [int(said["broadcast"]) - max(map(len, shapes)) + len(shape) for shape in shapes]
        return [(at,) if at >= 0 and shape[at] in clash else () for at, shape in zip(places, shapes, strict=True)]
    if "joined" in said:
        columns = enumerate(zip(*shapes, strict=False))
        dims = tuple(dim for dim, sizes in columns if dim != int(said["joined"]) and len(set(sizes)) > 1)
        return [dims for _ in shapes]
    sizes = (int(said["a"]), int(said["b"]), None, None)
    return [(shape.index(size),) if size in shape else () for shape, size in zip(shapes, sizes, strict=False)]
