"""Patches that have a loop predict in the dataset's order, and leave training its shuffle."""

import ast
from collections.abc import Callable
from functools import partial

from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, default_collate

from nbguard.analysis.run.training import definition_of, statements_in
from nbguard.live.dataflow import GROWS, argument_for, assigns, base_name, binds, parameter_names, reads
from nbguard.patching.earlier_cells import runs_training
from nbguard.patching.errors import CannotPatch, first_of
from nbguard.patching.next_cell import NextCell
from nbguard.patching.remaking import bound_by, history
from nbguard.patching.retraining import Retraining
from nbguard.patching.rewrite import Rewrite
from nbguard.patching.syntax import with_keywords
from nbguard.report import Patch
from nbguard.report.resume import Resume
from nbguard.report.wording import code
from nbguard.rules.silent._row_order import Gathering
from nbguard.source.sites import Site, called_name

_EFFECT = "Each prediction is matched with its own row."
_Edit = Callable[[Gathering, Site, Rewrite], str]  # returns the patch's title


def unshuffling_patches(gathering: Gathering, loader: Site) -> tuple[Patch, ...]:
    """The best one: without training again if that can be, and where the loader is made if that can be."""
    ways = (partial(end, gathering, loader, edit) for end in (_predicting, _training) for edit in (_remake, _replace))
    patch = first_of(*ways)
    return (patch,) if patch else ()


def _training(gathering: Gathering, loader: Site, edit: _Edit) -> Patch:
    if "prediction end" in gathering.scene.when:
        raise CannotPatch("the cell does not train")
    again = Retraining(gathering.scene)
    return again.patch(edit(gathering, loader, again), _EFFECT)


def _predicting(gathering: Gathering, loader: Site, edit: _Edit) -> Patch:
    cell = NextCell(gathering.scene)
    if "prediction end" not in gathering.scene.when:
        cell.finished, cell.resume = _finished_training(gathering, cell), Resume("after-training")
    rewrite = Rewrite(cell)
    title = edit(gathering, loader, rewrite)
    return rewrite.finish().patch(title, safety="safe", effect=_EFFECT)


def _finished_training(gathering: Gathering, cell: NextCell) -> list[Site]:
    """The cell's statements up to the last that trains, if the rest predicts and can run again alone."""
    scene, block = gathering.scene, cell.failing.block
    paths = [statements_in(scene, one.stack) for one in scene.record.passes if one.steps]
    paths += [statements_in(scene, known.stack) for known in scene.record.optimizers]
    trains = [site for site in block if any(path and site.contains(path[0]) for path in paths)]
    if not trains or trains[-1].node.end_lineno >= gathering.path[0].node.lineno:
        raise CannotPatch("the predictions are a part of training")
    count = block.index(trains[-1]) + 1
    rest, fresh = block[count:], set[str]()
    if runs_training(scene, rest) or not cell.source.is_cell:
        raise CannotPatch("training goes on")
    for statement in rest:
        sets = [site for site in statement.find(ast.Assign) if not binds(site) & reads(site)]
        fresh |= {name for site in (*sets, *statement.find(ast.For)) for name in _targets(site)}
        grown = assigns(statement, GROWS) - assigns(statement, ())
        grown |= {base_name(site.node.target) or "" for site in statement.find(ast.AugAssign)}
        grown |= {name for site in statement.find(ast.Assign) for name in bound_by(site) & reads(site)}
        if grown - fresh or statement.find(ast.Delete):
            raise CannotPatch("the rest of the cell builds on what it has left behind")
    return block[:count]


def _targets(statement: Site) -> set[str]:
    return binds(statement.at(statement.node.target)) if isinstance(statement.node, ast.For) else bound_by(statement)


def _trained_from(gathering: Gathering) -> list[Site]:
    """The loaders of the run's training loops, as their callers spell them."""
    scene = gathering.scene
    paths = ((one, statements_in(scene, one.stack)) for one in scene.record.passes if one.steps)
    return [loader for one, path in paths if path and (loader := Gathering(scene, one, path).loader)]


def _remake(gathering: Gathering, loader: Site, rewrite: Rewrite) -> str:
    """Edit the call that makes the loader."""
    cell, made = rewrite.cell, definition_of(gathering.scene, loader)
    site, text = _in_order(gathering, made)
    statement, names = made.statement, bound_by(made.statement)
    if _may_serve_training(gathering, made, cell):
        raise CannotPatch("training may need this loader's shuffle")
    if statement in cell.finished:
        later = cell.failing.block[cell.failing.block.index(statement) :]
        if reads(statement) & set().union(*map(bound_by, later)) or names != {loader.text}:
            raise CannotPatch("the statement would not make the same loader again")
        source = made.source.text
        cell.repeat(statement, source[statement.start : site.start] + text + source[site.end : statement.end])
    else:
        rewrite.replace(site, text)
    return f"Make {code(loader.text)} without shuffling"


def _may_serve_training(gathering: Gathering, made: Site, cell: NextCell) -> bool:
    """In this run, or by the look of it in another."""
    scene, names = gathering.scene, bound_by(made.statement)
    loaders = [definition_of(scene, other) for other in _trained_from(gathering)]
    if made in loaders or any("train" in name.lower() for name in names):
        return True
    is_traced = bool(loaders) and all(isinstance(other.node, ast.Call) for other in loaders)
    if not is_traced and any(one.steps and one.dataset is gathering.one.dataset for one in scene.record.passes):
        return True
    if made.scope != made.source.root:
        return not scene.record.steps and runs_training(scene, made.scope.find(ast.Expr))
    again = {other.text for other in cell.failing.block}
    users = [other for other in history(cell) if names & reads(other) and other.text not in again]
    return made.source is not cell.source and (runs_training(scene, users) or any(u.calls("fit") for u in users))


def _in_order(gathering: Gathering, made: Site) -> tuple[Site, str]:
    """What to replace in a call of `DataLoader`, or of the user's function that hands `shuffle` on to one."""
    scene = gathering.scene
    if called_name(made.node) == "DataLoader":
        if (shuffle := made.argument("shuffle", 2)) and shuffle.text != "False":
            return shuffle, "False"
        sampler = made.argument("sampler", 3)
        call = definition_of(scene, sampler) if sampler else None
        if sampler and call and called_name(call.node) == "SubsetRandomSampler":
            rows = call.argument("indices", 0)
            return sampler, rows.text if rows and call == sampler else f"{sampler.text}.indices"
        if sampler and call and called_name(call.node) == "RandomSampler":
            return sampler, "None"
    elif isinstance(made.node, ast.Call) and (function := scene.tracer.function_of(scene.tracer.called(made))):
        flags = [call.argument("shuffle", 2) for call in function.calls("DataLoader")]
        if len(flags) == 1 and flags[0] and flags[0].text == "shuffle" and "shuffle" in parameter_names(function.node):
            given = argument_for(made, function, "shuffle")
            if given or not made.spreads_keywords:
                return (given, "False") if given else (made, with_keywords(made.text, {"shuffle": "False"}))
    raise CannotPatch("the shuffle is not spelled out where the loader is made")


def _replace(gathering: Gathering, loader: Site, rewrite: Rewrite) -> str:
    """Give this one loop a loader of its own."""
    live, name = gathering.scene.value(loader), loader.text
    is_plain = type(live) is DataLoader and type(live.sampler) in (RandomSampler, SubsetRandomSampler)
    if not is_plain or live.batch_size is None or loader in _trained_from(gathering):
        raise CannotPatch("the loop's loader is unknown, or training's too")
    defaults = {"collate_fn": default_collate, "num_workers": 0, "drop_last": False, "pin_memory": False}
    kept = ["batch_size", *(key for key, default in defaults.items() if getattr(live, key) != default)]
    options = [f"{key}={name}.{key}" for key in kept]
    options += [f"sampler={name}.sampler.indices"] * isinstance(live.sampler, SubsetRandomSampler)
    maker = rewrite.cell.imported("torch.utils.data", "DataLoader")
    rewrite.replace(loader, f"{maker}({name}.dataset, {', '.join(options)})")
    return f"Predict from an unshuffled copy of {code(name)}"
