"""A detector's `num_classes` leaves out the background, so its highest label has no class.

torchvision's detectors count the background as class 0, and objects from 1. A dataset with N kinds of object has the
labels 1 to N, and needs N + 1 classes, in the head for boxes and in that for masks.

    model.roi_heads.box_predictor = FastRCNNPredictor(in_features, len(CLASSES) + 1)

Do not subtract 1 from the labels: that runs, and Faster R-CNN then learns your first kind of object as background.
"""

import ast
import inspect
from typing import Any

from nbguard.analysis.data.wording import closing, row_facts, where
from nbguard.analysis.step.layer_calls import layer_name
from nbguard.live.dataflow import DEFINITIONS, argument_for, assigns, parameter_names, reads
from nbguard.live.kinds import is_module
from nbguard.live.notebook import bindings
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.remaking import bound_by, code_behind, history, made_anew
from nbguard.patching.rewrite import Rewrite
from nbguard.patching.syntax import operand
from nbguard.patching.trainers import restarting_patch
from nbguard.report import Finding, Patch
from nbguard.report.wording import code, listed
from nbguard.rules.labels._detectors import ShortDetector
from nbguard.scene.scene import Scene
from nbguard.source.sites import FUNCTIONS, Site

BEFORE = "added-tokens-not-resized"  # ahead of the rules for any index out of range


def check(scene: Scene) -> Finding | None:
    short = scene.shared(ShortDetector.find)
    if short is None:
        return None
    classes, name = short.classes, layer_name(scene, short.detector)
    hits = short.column.rows_where(lambda values: values == classes) if short.column else None
    hits = hits if hits and hits.count else None
    heads = listed([code(layer_name(scene, head)) for head in short.heads])
    size = f"{classes:,} {'class' if classes == 1 else 'classes'}"
    lack, gaps = "needs one more for the background", ""
    if unused := short.unused_labels:
        lack = f"none for label {classes:,}"
        gaps = f" No row has label {unused[0]:,}, but the highest label decides, not how many different ones there are."
    return Finding(
        title=f"{code(name)} has {size}, and {lack}",
        cause=f"torchvision's detectors count the background as class 0, so labels up to {classes:,} need "
        f"`num_classes={classes + 1}`. With {size} in {heads}, there is none for label {classes:,}, which is in "
        f"{where(scene, hits) if hits else 'the failing batch'}.{gaps}{closing(scene, short.column)}",
        facts={"model": name, "classes": classes, "highest": classes, **row_facts(scene, hits)},
        patches=attempts(lambda: _add_class(scene, short, name)),
        manual_fix=f"Make the detector and each head that you replace with `num_classes` one above your highest "
        f"label, so at least {classes + 1:,}, and then make the optimizer again. Keep the labels as they are.",
    )


def _add_class(scene: Scene, short: ShortDetector, name: str) -> Patch:
    rewrite = Rewrite(NextCell(scene))
    model = name.partition(".")[0]
    earlier = _earlier_makers(rewrite.cell, model)
    scopes = list(dict.fromkeys([*code_behind(scene, earlier), *scene.running_code]))
    uses = [*scopes, *(statement for statement in history(rewrite.cell) if earlier and model in reads(statement))]
    if not short.is_highest_known or any(site.calls("load_state_dict", nested=False) for site in uses):
        raise CannotPatch("one more class may not be enough, or the model gets weights of the old size")
    calls = [call for scope in scopes for call in scope.find(ast.Call, nested=False)]
    numbers = {call: _outermost(scene, number, scopes) for call in calls if (number := _class_count(scene, call))}
    chosen: dict[Site, None] = {}
    for head in short.heads:
        makers = [call for call in numbers if scene.tracer.called(call) is type(head)]
        makers = makers or [call for call in numbers if _makes_new_detector(scene, call)]
        counts = {numbers[call]: scene.value(numbers[call]) for call in makers}
        fitting = [number for number, count in counts.items() if type(count) is not int or count == short.classes]
        if len(fitting) != 1 or type(counts[fitting[0]]) is not int:
            raise CannotPatch("it is unclear which number sizes the head")
        chosen[fitting[0]] = None
    for number in chosen:
        is_literal = isinstance(number.node, ast.Constant)
        rewrite.replace(number, str(short.classes + 1) if is_literal else f"{operand(number)} + 1")
        for statement in earlier:
            if any(scope.contains(number) for scope in code_behind(scene, [statement])):
                rewrite.run_again(statement)
    title = f"Make the detector with {short.classes + 1:,} classes"
    effect = "The labels keep their numbers, and class 0 is the background."
    return restarting_patch(rewrite.finish(), title, safety="safe", effect=effect)


def _earlier_makers(cell: NextCell, model: str) -> list[Site]:
    """The statements of earlier cells that made the model and the modules in it, or replaced parts of these."""
    found, wanted, namespace = list[Site](), {model}, cell.scene.notebook.namespace
    for statement in [] if made_anew(cell, wanted) else reversed(history(cell)):
        if wanted & assigns(statement) and not isinstance(statement.node, DEFINITIONS):
            found.insert(0, statement)
            wanted -= bound_by(statement)
            wanted |= {name for name in reads(statement) if is_module(namespace.get(name))}
    return found


def _class_count(scene: Scene, call: Site) -> Site | None:
    """What a call of one of torchvision's detectors or heads passes as `num_classes`."""
    called: Any = scene.tracer.called(call)
    is_maker = inspect.isclass(called) or inspect.isfunction(called)
    if not is_maker or not str(called.__module__).startswith("torchvision.models.detection"):
        return None
    names = list(inspect.signature(called).parameters)
    return call.argument("num_classes", names.index("num_classes")) if "num_classes" in names else None


def _makes_new_detector(scene: Scene, call: Site) -> bool:
    """Pretrained weights fix the number of classes."""
    weights = call.argument("weights") or call.argument("pretrained")
    is_part = scene.tracer.called(call).__name__.endswith(("Predictor", "Head"))
    return not is_part and (weights is None or weights.text in ("None", "False"))


def _outermost(scene: Scene, number: Site, scopes: list[Site]) -> Site:
    """For a function's parameter, what its one caller passes."""
    function = number.scope
    if not isinstance(function.node, FUNCTIONS) or number.text not in parameter_names(function.node):
        return number
    calls = list(dict.fromkeys(scene.tracer.callers(function, among=scopes)))
    passed = argument_for(calls[0], function, number.text) if len(calls) == 1 else None
    if passed is None or bindings(function, number.text):
        return number
    return _outermost(scene, passed, [scope for scope in scopes if scope != function])
