"""What a run is still going to do, and how sure that is."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbguard.batching import Epoch
from nbguard.scene.feeding import Feed, iterated, loader_in
from nbguard.scene.kinds import is_a, is_loader
from nbguard.scene.notebook import is_users
from nbguard.scene.scene import Scene
from nbguard.scene.source import COMPREHENSIONS, FUNCTIONS, SCOPES, Site, called_name, loops_around
from nbguard.scene.tracing import Use
from nbguard.scene.training import TrainerRun
from nbguard.scene.values import bound_arguments, evaluate

_ESCAPES = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_WHOLE_PASS = ("enumerate", "tqdm", "track")


@dataclass(frozen=True)
class Pass:
    """One pass over a loader that the run is making, or is going to make."""

    epoch: Epoch
    feed: Feed | None  # None for a Trainer's evaluation set, whose loader does not exist yet
    is_evaluation: bool
    batches_before: int = 0  # training batches from the start of the run to the start of this pass
    reached: int | None = None  # how many of its batches the run gets to, if not all
    doubt: str | None = None  # what might keep the run from a batch, or from failing on it
    is_later: bool = False


def planned_work(scene: Scene) -> tuple[int | None, int | None]:
    """The whole run's optimizer steps where a library knows them, or else its batches."""
    if scene.trainer_run and scene.trainer_run.is_training:
        return int(scene.trainer_run.trainer.state.max_steps), None
    batches = scene.feed.epoch.batches if scene.feed and scene.feed.epoch else None
    if fitter := _lightning_trainer(scene):
        if fitter.max_steps > 0:
            return fitter.max_steps, None
        is_known = (fitter.max_epochs or 0) > 0 and math.isfinite(fitter.num_training_batches)
        return None, fitter.max_epochs * fitter.num_training_batches if is_known else None
    rounds = [use.rebuilt for use in iterated(scene.user_frames) if called_name(use.site.node) == "range"]
    if not all(isinstance(found, range) for found in rounds):
        return None, None
    repeats = math.prod(map(len, rounds))
    return (None, batches * repeats) if batches else (repeats if rounds and not scene.feed else None, None)


def passes(scene: Scene, model: Any, is_evaluation: bool) -> Iterator[Pass]:
    """The pass in progress, and then the evaluation passes over the same model that are to follow."""
    feed = scene.feed
    if feed is None or feed.epoch is None:
        return
    caught = _catcher(scene)
    if run := scene.trainer_run:
        yield from _trainer_passes(scene, run, feed, feed.epoch, caught)
    elif fitter := _lightning_trainer(scene):
        reached = min(fitter.num_training_batches, math.inf if fitter.max_steps < 0 else fitter.max_steps)
        stops = fitter.early_stopping_callback or any(
            is_users(type(c)) or is_a(c, "lightning.Timer") for c in fitter.callbacks
        )
        if not is_evaluation:
            yield Pass(
                feed.epoch,
                feed,
                False,
                0,
                int(min(reached, feed.epoch.batches)),
                caught or (stops and "a callback") or None,
            )
    else:
        yield Pass(feed.epoch, feed, is_evaluation, doubt=caught or _loop_doubt(scene, feed))
        if not is_evaluation:
            for later, doubt in _later_loops(scene, model):
                if later.epoch and not feed.is_like(later.loader):
                    yield Pass(later.epoch, later, True, feed.epoch.batches, doubt=caught or doubt, is_later=True)


def _lightning_trainer(scene: Scene) -> Any:
    owners = (frame.owner for frame in scene.frames)
    return next((owner for owner in owners if is_a(owner, "lightning.Trainer", "pytorch_lightning.Trainer")), None)


def _trainer_passes(scene: Scene, run: TrainerRun, feed: Feed, epoch: Epoch, caught: str | None) -> Iterator[Pass]:
    trainer, arguments = run.trainer, run.trainer.args
    if run.is_evaluating:
        yield Pass(epoch, feed, True, doubt=caught)
        return
    own_code = [site for thing in (trainer, *trainer.callback_handler.callbacks) for site in scene.definitions(thing)]
    may_stop = any("should_training_stop" in site.text or "should_epoch_stop" in site.text for site in own_code)
    may_catch = any(site.find(ast.Try) for site in scene.definitions(trainer))
    doubt = caught or ("a callback" if may_stop else "an `except`" if may_catch else None)
    all_batches = trainer.state.max_steps * arguments.gradient_accumulation_steps
    yield Pass(epoch, feed, False, reached=min(all_batches, epoch.batches), doubt=doubt)
    strategy = str(getattr(arguments.eval_strategy, "value", arguments.eval_strategy))
    first = {
        "epoch": min(epoch.batches, all_batches),
        "steps": (trainer.state.eval_steps or 0) * arguments.gradient_accumulation_steps,
    }
    is_scheduled = strategy in first and first[strategy] <= all_batches and not arguments.eval_delay
    is_asked = (
        run.caller is not None and run.caller.site is not None and run.caller.site.scope.calls("evaluate", "predict")
    )
    for dataset in run.evaluation_sets if is_scheduled or is_asked else ():
        if later := run.evaluation_epoch(dataset):
            yield Pass(later, None, True, first[strategy] if is_scheduled else all_batches, doubt=doubt, is_later=True)


def _catcher(scene: Scene) -> str | None:
    sites = [frame.site for frame in scene.user_frames if frame.site]
    return "an `except`" if any(map(_is_caught, sites)) else None


def _is_caught(site: Site) -> bool:
    for outer in site.ancestors():
        if isinstance(outer.node, SCOPES):
            break
        handlers = [ast.unparse(h.type) if h.type else "Exception" for h in getattr(outer.node, "handlers", ())]
        if any(name != "KeyboardInterrupt" for name in handlers):
            return True
        if isinstance(outer.node, ast.With) and any(
            called_name(item.context_expr) == "suppress" for item in outer.node.items
        ):
            return True
    return False


def _loop_doubt(scene: Scene, feed: Feed) -> str | None:
    """Anything between the loader's loop and the model's call that could skip, cut or change a batch."""
    frames = scene.user_frames
    loops = (use for use in iterated(frames) if (found := loader_in(use, scene.tracer)) and feed.is_like(found.loader))
    use = next(loops, None)
    if use is None or not isinstance(getattr(use.site.parent, "node", None), ast.For | ast.comprehension):
        return "the loop's own counting"
    assert use.site.parent is not None and use.frame.site is not None
    inner = [frame.site for frame in frames[frames.index(use.frame) + 1 :] if frame.site]
    doubts = (_escape(site.scope, site) for site in inner if site.scope != use.site.scope)
    return _doubt_in(use.site.parent, use.frame.site) or next(filter(None, doubts), None)


def _doubt_in(loop: Site, call: Site) -> str | None:
    iterable = loop.at(loop.node.iter)
    wrappers = {called_name(site.node) for site in iterable.find(ast.Call) if site.node.args}
    if wrappers & {"zip", "islice"} or getattr(loop.node, "ifs", None):
        return "the loop's own counting"
    whole = loop if isinstance(loop.node, ast.For) else loop.parent or loop
    if escapes := whole.find((ast.Break, ast.Return, ast.Raise), nested=False):
        return f"a `{type(escapes[0].node).__name__.lower()}`"
    return _escape(whole, call)


def _escape(around: Site, call: Site) -> str | None:
    earlier = [
        site for site in around.find((*_ESCAPES, ast.If, ast.IfExp, ast.Slice), nested=False) if site.start < call.start
    ]
    for site in earlier:
        if isinstance(site.node, _ESCAPES) and not site.contains(call):
            return f"a `{type(site.node).__name__.lower()}`"
        test = site.at(site.node.test).text if isinstance(site.node, ast.If | ast.IfExp) else site.text
        if (
            _is_about_size(test)
            or (isinstance(site.node, ast.Slice) and isinstance(site.node.upper, ast.Name))
            or site.contains(call)
        ):
            return "an `if`" if not isinstance(site.node, ast.Slice) else "a slice"
    modes = (site for site in around.calls("train", nested=False) if site.start < call.start)
    return "a call of `train`" if any(_is_about_size(site.text) for site in modes) else None


def _is_about_size(text: str) -> bool:
    return any(word in text for word in ("len(", "size", "shape", "%", "//"))


def _later_loops(scene: Scene, model: Any) -> Iterator[tuple[Feed, str | None]]:
    """Loops further on, here or in a function that is called here, that feed another loader to the same model."""
    for frame in scene.user_frames:
        assert frame.site is not None
        scope, after = frame.site.scope, frame.site.statement.end
        yield from _loops_over(scene, scope, frame.variables, model, after)
        for call in scope.find(ast.Call, nested=False):
            use = Use(call, frame)
            function = use.at(call.node.func).value
            definition = scene.notebook.definition(function) if call.start > after and is_users(function) else None
            if definition is None or not isinstance(definition.node, FUNCTIONS):
                continue
            try:
                keywords = {keyword.arg: use.at(keyword.value).rebuilt for keyword in call.node.keywords}
                given = bound_arguments(function, [use.at(node).rebuilt for node in call.node.args], keywords)
            except TypeError:
                continue
            for feed, doubt in _loops_over(scene, definition, {**definition.source.globals, **given}, model, 0):
                yield feed, doubt or _condition(call)


def _loops_over(
    scene: Scene, scope: Site, variables: dict[str, Any], model: Any, after: int
) -> Iterator[tuple[Feed, str | None]]:
    for call in scope.find(ast.Call, nested=False):
        loops = loops_around(call) if call.start > after and evaluate(call.node.func, variables) is model else []
        if not loops:
            continue
        node = loops[0].node.iter
        while called_name(node) in _WHOLE_PASS and node.args:
            node = node.args[0]
        loader = evaluate(node, variables, scene.notebook)
        if is_loader(loader):
            whole = loops[0] if isinstance(loops[0].node, ast.For) else loops[0].enclosing(COMPREHENSIONS) or loops[0]
            yield Feed(loader), _doubt_in(loops[0], call) or _condition(whole)


def _condition(site: Site) -> str | None:
    if _is_caught(site) or site.find(ast.Try):
        return "an `except`"
    branch = site.enclosing((ast.If, ast.IfExp))
    return "an `if`" if branch and site.scope.contains(branch) and "__main__" not in branch.text[:40] else None
