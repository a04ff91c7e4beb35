"""Meet a failure before the run does, by rehearsing the odd-sized batches that lie ahead.

What a rehearsal raises goes to the ordinary rules, so each of them gives early warnings without knowing it.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nbguard.batching import chunk
from nbguard.report import Finding
from nbguard.report.wording import roughly
from nbguard.scene.frames import unwind
from nbguard.scene.isolation import borrowed, users_forward_hooks
from nbguard.scene.nested import tensors
from nbguard.scene.observed import Foreseen, ModelCall
from nbguard.scene.scene import Scene
from nbguard.scene.schedule import Pass, passes
from nbguard.scene.values import evaluate

MOST_REHEARSALS = 8

Examine = Callable[[Scene], tuple[Finding, ...]]


def forecast(scene: Scene, call: ModelCall, examine: Examine, seconds_per_batch: float) -> Finding | None:
    """The first failure ahead: an error if it is certain, and a note if the user's code might avoid it."""
    rehearsed = 0
    for ahead in passes(scene, call.model, is_evaluation=not call.with_gradients):
        if not ahead.is_later and ahead.epoch.sizes[:1] != (call.rows,) and call.rows not in ahead.epoch.sizes:
            return None  # the loop reshapes its batches, so the loader's arithmetic says nothing of the model's
        for number, size in _risky_batches(scene, call, ahead):
            rehearsed += 1
            if rehearsed > MOST_REHEARSALS:
                return None
            error = rehearse(call, size, is_evaluation=ahead.is_later)
            if error is not None and users_forward_hooks(call.model):  # one may be what makes the batch work
                error = rehearse(call, size, is_evaluation=ahead.is_later, with_hooks=True)
            if finding := explain(scene, error, ahead, examine):
                return _dated(finding, scene, ahead, number, seconds_per_batch)
    return None


def _risky_batches(scene: Scene, call: ModelCall, ahead: Pass) -> Iterator[tuple[int, int]]:
    for size in ahead.epoch.sizes:
        number = ahead.epoch.number_of(size) or 1
        if size != call.rows and number <= (ahead.reached or number) and _is_risky(scene, call, size):
            yield number, size


def _is_risky(scene: Scene, call: ModelCall, size: int) -> bool:
    """Whether the shapes seen so far leave room for doubt. If not, the user's model is spared an extra call."""
    gpus = len(getattr(call.model, "device_ids", None) or [0]) if isinstance(call.model, nn.DataParallel) else 1
    pieces, share = chunk(size, gpus), chunk(call.rows or 1, gpus)[0]
    widths = {width for shape in call.output_shapes for width in shape[1:]}
    may_follow_rows = any((width + offset) % share == 0 for width in widths for offset in (0, 1, 2, -1))
    if len(set(pieces)) > 1 and may_follow_rows:
        return True
    if 1 in pieces or (len(pieces) < gpus and call.args and call.kwargs):
        return True
    return _knows_batch_size(scene, call.model, {share, call.rows or share})


def _knows_batch_size(scene: Scene, model: nn.Module, sizes: set[int]) -> bool:
    """Whether the model's own code shapes a tensor by a fixed number that equals the batch size."""
    for module in {type(module): module for module in model.modules()}.values():
        for method in scene.definitions(module):
            for call in method.calls("view", "reshape", "zeros", "ones", "expand", "repeat", "arange", "eye"):
                variables = {**method.source.globals, "self": module}
                nodes = [node for argument in call.node.args for node in getattr(argument, "elts", [argument])]
                values = (evaluate(node, variables) for node in nodes if not isinstance(node, ast.Call))
                if any(type(value) is int and value in sizes for value in values):
                    return True
    return False


def resized(value: Any, have: int, rows: int) -> Any:
    """A batch of another size, made of this one's rows."""
    if isinstance(value, Tensor):
        is_batched = value.dim() and len(value) == have
        return value.detach()[[row % have for row in range(rows)]] if is_batched else value
    if type(value) is dict:
        return {key: resized(item, have, rows) for key, item in value.items()}
    if type(value) is list and len(value) == have and not tensors(value):
        return [value[row % have] for row in range(rows)]
    return type(value)(resized(item, have, rows) for item in value) if type(value) in (list, tuple) else value


def rehearse(call: ModelCall, rows: int, *, is_evaluation: bool, with_hooks: bool = False) -> Exception | None:
    """What the model raises on a batch of this size, if anything."""
    args, kwargs = resized((call.args, call.kwargs), call.rows or rows, rows)
    if any(len(tensor) != rows for tensor in tensors([args, kwargs]).values() if tensor.dim() > 1):
        return None  # some argument is not batch-first, so the batch cannot be made up
    autocast = torch.autocast("cuda", call.autocast, enabled=call.autocast is not None)
    gradients = call.with_gradients and not is_evaluation
    with borrowed(call.model, with_hooks=with_hooks), torch.set_grad_enabled(gradients), autocast:
        if is_evaluation:
            for module in call.model.modules():
                module.training = False
        try:
            call.model(*args, **kwargs)
        except Exception as error:
            return error
    return None


def explain(scene: Scene, error: Exception | None, ahead: Pass, examine: Examine) -> Finding | None:
    """What the rules make of a rehearsal's error, as if the run had met it."""
    if error is None or isinstance(error, torch.OutOfMemoryError):
        return None
    inner, original = unwind(error, scene.notebook)
    future = Scene(scene.notebook, [*scene.frames, *inner], original, foreseen=Foreseen(ahead.is_evaluation))
    if ahead.is_later:
        future.look_ahead_to(ahead.feed, ahead.epoch)
    # With no patch, the rule may only be describing a batch that was made up wrongly.
    return next((found for found in examine(future) if found.severity == "error" and found.patches), None)


def _dated(finding: Finding, scene: Scene, ahead: Pass, number: int, seconds_per_batch: float) -> Finding:
    run = scene.trainer_run
    per_step = run.trainer.args.gradient_accumulation_steps if run else 1
    batches = ahead.batches_before if ahead.is_later else number
    step = -(-batches // per_step)
    where = f"at step {step:,}"
    if ahead.is_evaluation:
        where = f"on evaluation batch {number:,}" + (f", after step {step:,}" if ahead.is_later else "")
    when = f"{where}, {roughly(batches * seconds_per_batch)} from now"
    facts = {**finding.facts, "fails_at_step": step, "seconds_from_now": round(batches * seconds_per_batch)}
    if ahead.doubt:
        cause = f"Unless {ahead.doubt} saves it, this run will fail {when}. {finding.cause}"
        return replace(finding, severity="note", cause=cause, facts=facts)
    return replace(finding, cause=f"This run would fail {when}. {finding.cause}", facts=facts)
