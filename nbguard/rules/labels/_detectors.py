"""A detector of torchvision's whose heads are one class short of its labels."""

import ast
from dataclasses import dataclass
from typing import Any

from torch import nn

from nbguard.analysis.data.columns import collator_of, stored_columns
from nbguard.analysis.step.layer_calls import layer_calls
from nbguard.data.columns import Column
from nbguard.live.kinds import is_a, is_detector
from nbguard.live.nested import tensors
from nbguard.scene.scene import Scene


@dataclass(eq=False)
class ShortDetector:
    detector: nn.Module
    heads: list[nn.Module]  # those that have `classes` classes
    classes: int  # which is also the highest label
    seen: set[int]
    column: Column | None

    @classmethod
    def find(cls, scene: Scene) -> "ShortDetector | None":
        """Get it through `scene.shared`."""
        if scene.kernel_fault or not (scene.device_is_lost or scene.says("out of bounds")):
            return None
        call = next((call for call in scene.shared(layer_calls) if is_detector(call.module)), None)
        modules = (module for model in scene.models for module in model.modules()) if scene.device_is_lost else ()
        detectors = [call.module] if call else list(filter(is_detector, modules))
        if len(detectors) != 1 or not detectors[0].training:
            return None
        counts = {head: count for head in detectors[0].modules() if (count := _classes_of(head))}
        classes, column = min(counts.values(), default=0), _stored_labels(scene)
        seen = set(column.counts) if column else set()
        if call and not scene.device_is_lost:
            given = (value for keys, value in tensors([call.args, call.kwargs]).items() if keys[-1] == "labels")
            in_batch = {int(label) for value in given for label in value.flatten().tolist()}
            if classes not in in_batch:
                return None
            seen |= in_batch
        if not seen or min(seen) < 1 or max(seen) != classes:
            return None
        if column is not None and column.is_complete and 1 not in seen:
            return None  # there is room for the background, and the labels start too high
        return cls(detectors[0], [head for head, count in counts.items() if count == classes], classes, seen, column)

    @property
    def unused_labels(self) -> list[int]:
        """Those that no row has, if all were read. With any, the user may well have counted the background."""
        is_known = self.column is not None and self.column.is_complete
        return sorted(set(range(1, self.classes)) - self.seen) if is_known else []

    @property
    def is_highest_known(self) -> bool:
        """Whether rows that were not read are unlikely to hold a higher label."""
        return len(self.seen) == self.classes or (self.column is not None and self.column.is_complete)


def _classes_of(head: Any) -> int | None:
    if is_a(head, "torchvision.FastRCNNPredictor"):
        return len(head.cls_score.weight)
    if is_a(head, "torchvision.MaskRCNNPredictor"):
        return len(head.mask_fcn_logits.weight)
    if is_a(head, "torchvision.RetinaNetClassificationHead", "torchvision.FCOSClassificationHead"):
        return int(head.num_classes)
    is_ssds = is_a(head, "torchvision.SSDClassificationHead", "torchvision.SSDLiteClassificationHead")
    return int(head.num_columns) if is_ssds else None


def _stored_labels(scene: Scene) -> Column | None:
    """None where the loop or the collator may give the detector other numbers than the rows hold."""
    scopes = [frame.site.scope for frame in scene.user_frames if frame.site] + scene.definitions(collator_of(scene))
    keys = (site for scope in scopes for site in scope.find(ast.Constant, nested=False) if site.node.value == "labels")
    if any(isinstance(key.statement.node, ast.AugAssign) or key.statement.find(ast.BinOp) for key in keys):
        return None
    return next((one for one in scene.shared(stored_columns) if one.key == "labels" and one.is_whole), None)
