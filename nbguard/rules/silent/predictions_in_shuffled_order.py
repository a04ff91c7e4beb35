"""Predictions from a shuffled loader are matched with rows in their original order.

With `shuffle=True`, a loader gives its rows in a new order on each pass, and a list of predictions has that order. A
DataFrame or an array of labels keeps its own. Scored against that, a good model looks no better than chance. Written
into a table, as out-of-fold predictions or a submission, each prediction lands on another row.

    valid_loader = DataLoader(valid_dataset, batch_size=64, shuffle=False)

A `RandomSampler` or a `SubsetRandomSampler` shuffles too. Shuffle only for training. Labels or ids from the same
batches as the predictions are in step with them.
"""

import ast

from nbguard.analysis.run.training import statements_in
from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.rules.silent._row_order import Gathering, Match
from nbguard.rules.silent._unshuffling import unshuffling_patches
from nbguard.scene.scene import Scene
from nbguard.source.sites import Site

WHEN = ("next pass", "cell end", "prediction end")


def check(scene: Scene) -> Finding | None:
    scoring = (one for one in scene.record.passes if one.shuffled_rows > 1 and one.calls and not one.steps)
    passes = [one for one in scoring if not any(calls.backward_passes for calls in one.calls)]
    for path, one in {tuple(statements_in(scene, one.stack)): one for one in passes}.items():
        gathering = Gathering(scene, one, list(path))
        if path and (loader := gathering.loader):
            for match in gathering.matches():
                if _is_reached(gathering, match):
                    return _finding(gathering, loader, match)
    return None


def _is_reached(gathering: Gathering, match: Match) -> bool:
    """Code that serves several loaders may match the rows only for one that is not shuffled."""
    scene, scope = gathering.scene, match.statement.scope
    start = next(site for site in gathering.path if site.scope == scope)
    branches = [site for site in scope.find((ast.If, ast.IfExp), nested=False) if site.start > start.start]
    skips = (ast.Continue, ast.Break, ast.Return)
    if not any(
        site.contains(match.predictions) or (site.end <= match.statement.start and site.find(skips))
        for site in branches
    ):
        return True
    inner = gathering.path[gathering.path.index(start) :]
    alike = (one for one in scene.record.passes if statements_in(scene, one.stack)[-len(inner) :] == inner)
    return "next pass" not in scene.when and all(one.shuffled_rows for one in alike)


def _finding(gathering: Gathering, loader: Site, match: Match) -> Finding:
    line = match.statement.location
    name, predictions, rows = code(loader.text), code(match.predictions.text), code(match.rows.text)
    use = f"writes it into {rows}" if match.is_written else f"pairs it with {rows}"
    return Finding(
        severity="warning",
        title=f"{name} is shuffled, so its predictions are matched with the wrong rows",
        cause=f"{predictions} is gathered from {name}, which gives its rows in a random order. {code(line.text)} "
        f"({line.place}) {use}, whose rows did not go through that loader and keep their own order.",
        facts={"loader": loader.text, "predictions": match.predictions.text, "rows": match.rows.text},
        patches=unshuffling_patches(gathering, loader),
        manual_fix="Predict from a loader with `shuffle=False`, or gather the labels and ids from the same batches.",
        location=line,
    )
