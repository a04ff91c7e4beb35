"""`input_features` do not have the shape that Whisper takes.

Whisper's encoder takes exactly 3,000 frames, or 30 seconds, however short the clip. The feature extractor pads to that
by default, but not with `padding=True` or `padding="longest"`.

    feature_extractor(audio["array"], sampling_rate=16000).input_features[0]

Each frame has 80 mel bins, or 128 from large-v3 on, so the processor has to come from the model's own checkpoint.
"""

import ast

from nbguard.live.dataflow import reads
from nbguard.live.kinds import is_a
from nbguard.patching.errors import CannotPatch
from nbguard.patching.stages.broken import BrokenStage, Fault, Fix, shape_of
from nbguard.patching.stages.trainer_code import TrainerCode
from nbguard.patching.syntax import without_entries
from nbguard.report import Finding
from nbguard.report.wording import code, listed
from nbguard.rules._stages import finding
from nbguard.scene.scene import Scene
from nbguard.source.sites import Site

FALLBACK = True
MESSAGE = "Whisper expects the mel input features to be of length"

_KEY = "input_features"
_EXTRACTORS = ("transformers.WhisperFeatureExtractor", "transformers.WhisperProcessor")
_RAGGED = (_KEY, "expected sequence of length", "stack expects", "inhomogeneous", "Unable to create tensor")
_PAD = '''
def pad_with_silence(row, frames={frames}):
    """Whisper's features reach down to 2 below a clip's highest, and never below -1.5."""
    features = {np}.asarray(row["input_features"], dtype="float32")[:, :frames]
    silence = max(features.max() - 2, -1.5)
    return {{"input_features": {np}.pad(features, ((0, 0), (0, frames - features.shape[1])), constant_values=silence)}}
'''


def check(scene: Scene) -> Finding | None:
    return finding(scene, find)


def find(broken: BrokenStage) -> Fault | None:
    if not broken.at("batches", "forward") or not is_a(broken.model, "transformers.WhisperPreTrainedModel"):
        return None
    config = broken.model.config
    bins, frames = config.num_mel_bins, 2 * config.max_source_positions
    shape = shape_of(broken.failure.batch.get(_KEY))[1:]
    if broken.at("batches") and broken.says(*_RAGGED):
        shape = shape_of(broken.row.get(_KEY))
    if len(shape) != 2 or shape in ((bins, frames), (frames, bins)):
        return None
    seen = (
        f"One row's {code(_KEY)} have the shape {code(list(shape))}, and {broken.model_name} needs "
        f"{code([bins, frames])}"
    )
    if shape[0] != bins:
        return Fault(
            title=f"the features have {shape[0]:,} mel bins, and the model takes {bins}",
            cause=f"{seen}. The feature extractor's `feature_size` is not the model's `num_mel_bins`.",
            manual_fix="Load the processor from the model's own checkpoint, and prepare the dataset again.",
            facts={"shape": list(shape), "mel_bins": bins},
        )
    calls = _cutting_calls(broken.scene)
    options = listed(dict.fromkeys(code(call.at(word).text) for call in calls for word in _cutting(call)))
    is_stored = broken.can_map and _KEY in broken.row

    def apply(trainer: TrainerCode) -> None:
        for call in calls:
            trainer.edits.replace(call, without_entries(call.text, [str(word.arg) for word in _cutting(call)]))
        for call in calls if is_stored else ():
            trainer.edits.run_again(_mapping(broken.scene, call))

    effect = "Each clip is padded with silence." + " The dataset is prepared again." * is_stored
    fixes = [Fix(f"Call the feature extractor without {options}", effect, apply)] if calls else []
    if calls and is_stored and shape[1] < frames:
        fixes.append(_padding(broken, frames))
    return Fault(
        title=f"{code(_KEY)} do not have {frames:,} frames",
        cause=f"{seen}, whatever the length of the clip." + f" With {options}, it is not padded to that." * bool(calls),
        manual_fix="Call the feature extractor without `padding=` and `max_length=`, so that it pads each clip fully.",
        fixes=fixes,
        facts={"shape": list(shape), "frames": frames},
    )


def _padding(broken: BrokenStage, frames: int) -> Fix:
    """For a dataset that cannot be prepared again."""

    def change(trainer: TrainerCode, old: str) -> str:
        helper = trainer.cell.define("pad_with_silence", _PAD.format(frames=frames, np=trainer.cell.imported("numpy")))
        return f"{old}.map({helper})"

    effect = "The new frames hold what the feature extractor gives for silence."
    return broken.changing_datasets(f"Pad the stored features to {frames:,} frames", effect, change)


def _cutting(call: Site) -> list[ast.keyword]:
    words = (word for word in call.node.keywords if word.arg in ("padding", "max_length", "truncation"))
    return [word for word in words if getattr(word.value, "value", None) != "max_length"]


def _cutting_calls(scene: Scene) -> list[Site]:
    """Of the feature extractor, in the newest cell that has any. A processor's padding of text is left alone."""
    for source in scene.notebook.user_sources():
        calls = (call for call in source.root.find(ast.Call) if _cutting(call) and not call.argument("text"))
        if found := [call for call in calls if is_a(scene.value(call.at(call.node.func)), *_EXTRACTORS)]:
            return found
    return []


def _mapping(scene: Scene, call: Site) -> Site:
    """The newest `map` that has stored what this call makes."""
    function = getattr(call.scope.node, "name", None)
    for source in reversed(scene.notebook.cells):
        for site in source.root.calls("map"):
            if site.contains(call) or function in reads(site):
                return site
    raise CannotPatch("it is unknown how the features were stored")
