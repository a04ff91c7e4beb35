"""`BCELoss` was given raw scores, but it takes probabilities.

A model that ends in a linear layer gives scores, or logits, which can be any number. `BCELoss` and
`binary_cross_entropy` take the logarithm of their input, so they refuse anything outside 0 to 1.

    criterion = nn.BCEWithLogitsLoss()

That loss applies the sigmoid itself, and more accurately than a sigmoid followed by `BCELoss`. The model still gives
scores: compare them with 0 for a decision, or apply `torch.sigmoid` for a probability. Do not clamp the scores, as no
gradient passes a clamped value.
"""

from nbguard.patching.anchors import anchor
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import starting_again
from nbguard.report import Finding, Patch
from nbguard.report.wording import code
from nbguard.rules.labels._probabilities import Probabilities, is_scoring, last_step
from nbguard.scene.kinds import is_module
from nbguard.scene.loss_sites import LossSite, loss_sites
from nbguard.scene.losses import PROBABILITY_LOSSES
from nbguard.scene.scene import Scene
from nbguard.scene.source import Site
from nbguard.scene.whereabouts import closing


def check(scene: Scene) -> Finding | None:
    found = scene.shared(Probabilities.find)
    if found is None or found.site is None or found.has_nan or not found.are_raw_scores:
        return None
    step = found.last_step
    layer = (scene.name_of(step) or type(step).__name__) if is_module(step) else step.text
    holds = f"holds {found.span}: it " if found.span else ""
    patches = attempts(lambda: _with_logits(scene))
    return Finding(
        title="binary cross-entropy was given raw scores (logits), not probabilities",
        cause=f"{found.name} takes probabilities from 0 to 1, but {code(found.site.scores.text)} {holds}comes from "
        f"{code(layer)} with no sigmoid after it.{closing(scene, None)}",
        facts={"loss": "binary_cross_entropy", "input": found.site.scores.text[:80], "last_layer": layer[:80]},
        patches=patches,
        advice=None if patches else "Use `nn.BCEWithLogitsLoss` or `binary_cross_entropy_with_logits` in its place.",
    )


def _with_logits(scene: Scene) -> Patch:
    cell = NextCell(scene)
    sites = [site for site in scene.shared(loss_sites) if site.function in PROBABILITY_LOSSES]
    raw = [site for site in sites if is_scoring(last_step(scene, site.scores))]
    others = [site for site in sites if site not in raw and last_step(scene, site.scores) is not None]
    for site in raw:
        if site.module is not None and any(other.module is site.module for other in others):
            raise CannotPatch("the same loss object also gets real probabilities")
        _swap(cell, site)
    return cell.patch(
        "Use `BCEWithLogitsLoss`, which applies the sigmoid itself",
        safety="safe",
        effect="The model still gives raw scores: compare them with 0, not 0.5, or apply `torch.sigmoid` for a "
        f"probability. {starting_again(cell)}",
        checked=None,
    )


def _swap(cell: NextCell, site: LossSite) -> None:
    made = site.settings or site.constructor(cell.scene)
    if made is not None and (site.settings or cell.runs(made)):
        cell.replace(made.at(made.node.func), _renamed(cell, made.at(made.node.func)))
        return
    place = anchor(cell, site.module)
    name = place.name(site.module)
    arguments = [f"weight={name}.weight"] * (site.module.weight is not None)
    arguments += [f'reduction="{site.module.reduction}"'] * (site.module.reduction != "mean")
    place.insert(f"{name} = {cell.imported('torch', 'nn')}.BCEWithLogitsLoss({', '.join(arguments)})")


def _renamed(cell: NextCell, function: Site) -> str:
    prefix, dot, name = function.text.rpartition(".")
    if name == "BCELoss":
        return f"{prefix if dot else cell.imported('torch', 'nn')}.BCEWithLogitsLoss"
    return f"{prefix if dot else cell.imported('torch', 'nn') + '.functional'}.binary_cross_entropy_with_logits"
