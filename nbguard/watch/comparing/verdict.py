"""From a model and its data to the findings of `compare`, with what was and was not compared."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from nbguard.integrations.hugging_face import trainer_memory
from nbguard.integrations.modules import is_batch_norm, own_weights
from nbguard.report import Coverage, Finding
from nbguard.report.wording import agreeing, code, counted, listed, summed
from nbguard.watch.comparing import speed, steps
from nbguard.watch.comparing.comparison import CannotCompare, Comparison, required
from nbguard.watch.comparing.lessons import LESSONS
from nbguard.watch.comparing.own_loops import own_loops
from nbguard.watch.comparing.reasons import NOT_REPEATABLE, Reasons
from nbguard.watch.comparing.running import Plan
from nbguard.watch.comparing.subject import Batch, Subject
from nbguard.watch.comparing.table import table_of
from nbguard.watch.comparing.values import distance
from nbguard.watch.comparing.wording import output_name
from nbguard.watch.forecast import Examine
from nbguard.watch.preflight.checks import Preflight
from nbguard.watch.sizing.plain_loop import Loss

_MOST_RANDOM_MODULES = 3
_EQUAL_ROWS = 1e-6


def verdict(subject: Subject, examine: Examine) -> tuple[list[Finding], Coverage]:
    if why := subject.why_no_replicas:
        return [_no_replicas(subject, why)], Coverage()
    try:
        comparison, unusable_loop = _on_one_gpu(subject)
        reasons = _reasons(_on_several(comparison))
        findings = _findings(reasons, examine)
    except CannotCompare as failure:
        advice = "`%nbguard check` tells whether the run itself has a fault."
        note = _note("not-compared", "one GPU and several could not be compared", f"{failure}.", advice)
        return [note], Coverage(is_conclusive=False)
    comparison = reasons.comparison
    not_checked = list(_not_checked(reasons, unusable_loop))
    untimed = "the step fails" if comparison.split.error else speed.why_not_timed(subject.model, subject.gpus)
    try:
        findings += [] if untimed else [speed.speed_finding(*speed.times_of(comparison), subject.gpus)]
    except CannotCompare as failure:
        untimed = str(failure)[0].lower() + str(failure)[1:]
    not_checked += [f"speed: {untimed}"] * bool(untimed)
    return findings, Coverage(tuple(_checked(comparison)), tuple(not_checked), reasons.random_module is None)


def _note(rule: str, title: str, cause: str, advice: str | None = None) -> Finding:
    return Finding(rule=rule, severity="note", title=title, cause=cause, advice=advice, lesson=LESSONS["gpus-agree"])


def _no_replicas(subject: Subject, why: str) -> Finding:
    who = "Trainer makes no replicas of" if subject.trainer is not None else "DataParallel cannot replicate"
    return _note(
        "no-replicas",
        "this model's batch is not split, so there is nothing to compare",
        f"{who} {code(subject.layer_name(''))}, as {why}. Every layer sees the whole batch, as on one GPU, and further "
        "GPUs do not make a step faster.",
        "To split the batch, give each GPU a process and a whole model of its own with `%nbguard ddp`.",
    )


# Getting both to run


def _on_one_gpu(subject: Subject) -> tuple[Comparison, str | None]:
    """With a step that runs there; and why the user's own loop is not that step, if there is one."""
    setup, unusable = subject.setup, None
    if any(map(nn.parameter.is_lazy, subject.model.parameters())):
        raise CannotCompare("The model has lazy layers, which get their sizes from a batch. Call it on one first")
    if isinstance(subject.model, torch.jit.ScriptModule):
        raise CannotCompare("The model is TorchScript, whose layers cannot be watched. Compare the original model")
    batch = required(subject.first_batch(), "Loading a batch")
    for step in own_loops(setup.model, setup.loader, setup.notebook) if subject.trainer is None else ():
        loop = f"the loop in {step.loop.location.place if step.loop else ''}"
        try:
            comparison = _fitting(subject, step, batch)
        except CannotCompare as refusal:
            unusable = unusable or f"{loop} was passed over. {refusal}"
            continue
        if comparison.whole.calls and comparison.whole.loss:
            return comparison, None
        if comparison.whole.error:
            unusable = unusable or f"{loop} raised {code(comparison.whole.error)}"
    step = steps.guessed(setup.model, setup.notebook) if subject.trainer is None else steps.of_trainer(subject.trainer)
    comparison, also = _fitting(subject, step, batch), f"; {unusable}" if unusable else ""
    if error := comparison.whole.error:
        raise CannotCompare(f"On one GPU, a step raised {code(error)}{also}")
    if not comparison.whole.calls:
        raise CannotCompare(f"The step never calls the model itself, so DataParallel would not split its batch{also}")
    return comparison, unusable


def _on_several(comparison: Comparison) -> Comparison:
    if not _has_finite_result(comparison):
        comparison = comparison.again(varies=True)
        if not _has_finite_result(comparison):
            what = "the output" if comparison.whole.loss is None else "the loss"
            raise CannotCompare(f"On one GPU, {what} of this batch is already not finite")
    layer = comparison.subject.layer
    if written := frozenset(name for name in comparison.whole.state if name[1] in own_weights(layer(name[0]))):
        comparison = comparison.again(written=written)
    comparison = _counting_gpus(comparison)
    is_for_one_gpu = comparison.subject.wrapper is None and comparison.step.loop is not None
    if comparison.split.error and comparison.have_replicas_returned and is_for_one_gpu:
        averaged = comparison.again(averages=True)
        comparison = comparison if averaged.split.error else averaged
    if not comparison.split.error and not comparison.split.calls:
        raise CannotCompare("The step does not call the model through DataParallel, so it runs on one GPU either way")
    if not comparison.split.error and max(map(len, comparison.split.calls)) < 2:
        raise CannotCompare("The batch has a single row or no tensor to cut, so only the first GPU gets any work")
    return comparison


def _has_finite_result(comparison: Comparison) -> bool:
    """The loss, or else some of the outputs. NaN on both sides would pass for agreement."""
    whole = comparison.whole
    if whole.error:
        return False
    if whole.loss:
        return math.isfinite(whole.loss.number or 0.0)
    samples = [value.sample for lanes in whole.calls for value in lanes[0].outputs.values()]
    return not samples or any(sample is None or bool(sample.isfinite().any()) for sample in samples)


def _counting_gpus(comparison: Comparison) -> Comparison:
    """`loss.sum() / n_gpu` would divide by 1 on one GPU. But `batch_size * n_gpu` must stay this batch's size."""
    step = comparison.step.counting_gpus
    if step is None or not (comparison.split.error or comparison.does_loss_differ):
        return comparison
    other = replace(comparison, step=step)
    gaps = [math.inf if one.loss_gap is None else one.loss_gap for one in (other, comparison)]
    return other if gaps[0] < gaps[1] else comparison


def _fitting(subject: Subject, step: steps.Step, batch: Batch) -> Comparison:
    """The batch of several GPUs may not fit on one. Each share keeps at least two rows."""
    comparison, gpus = Comparison(subject, step, batch, Plan(subject.gpus)), subject.gpus
    while comparison.whole.is_out_of_memory and (rows := (comparison.batch.rows or 0) // (2 * gpus) * gpus) >= 2 * gpus:
        comparison = replace(comparison, batch=required(subject.first_batch(rows), "Loading a batch"))
    return comparison


def _reasons(comparison: Comparison) -> Reasons:
    """A module whose random numbers cannot be held is told that it is not training, which stops most augmentation."""
    for _ in range(_MOST_RANDOM_MODULES + 1):
        reasons = Reasons(comparison)
        reasons.find()
        quiet = comparison.plan.without_noise
        if reasons.random_module is None or reasons.random_module in quiet:
            break
        comparison = comparison.again(without_noise=quiet | {reasons.random_module})
        if comparison.whole.error or bool(comparison.whole.loss) != bool(reasons.comparison.whole.loss):
            break
    return reasons


# Findings


def _findings(reasons: Reasons, examine: Examine) -> list[Finding]:
    comparison, subject, findings = reasons.comparison, reasons.subject, reasons.findings
    if error := comparison.split.error:
        known = [] if findings else _known_to_rules(reasons.comparison, examine)
        first, *others = findings or known or [reasons.after_failure()]
        failure = f"The step runs on one GPU, and on {subject.gpus} it raises {code(error)}. " * (not known)
        findings = [replace(first, cause=failure + first.cause), *others]
    if not findings:
        findings.append(_agreement(reasons))
    if comparison.have_replicas_returned:
        figure, facts = table_of(reasons)
        findings = [replace(found, facts={**facts, **found.facts}) for found in findings]
        findings[0] = replace(findings[0], figure=findings[0].figure or figure)
    if comparison.plan.averages:
        cause = (
            "DataParallel returns one loss for each GPU, and your loop takes it for a single number. The comparison "
            "used their mean."
        )
        findings.append(_note("one-value-per-gpu", "your loop will need `.mean()` on the model's loss", cause))
    if names := reasons.harmless_state:
        spelled = listed(code(reasons.words.attribute(name)) for name in names)
        cause = (
            f"`forward` sets {spelled} on DataParallel's copies of the model, and the original does not get "
            f"{agreeing(len(names), 'it', 'them')}. That changes nothing in this step or the next, but code that "
            f"reads {agreeing(len(names), 'it', 'them')} after the call would find an old value."
        )
        findings.append(_note("attribute-not-kept", f"{spelled} would not be kept", cause))
    return findings


def _known_to_rules(comparison: Comparison, examine: Examine) -> list[Finding]:
    setup = replace(comparison.subject.setup, may_use_gpus=not comparison.split.is_simulated)
    return [found for found in Preflight(setup, examine).run()[0] if found.severity == "error"]


def _agreement(reasons: Reasons) -> Finding:
    comparison, gpus = reasons.comparison, reasons.subject.gpus
    if reasons.random_module is not None:
        name = code(reasons.subject.layer_name(reasons.random_module))
        cause = (
            f"The results first differ in {name}. The model draws random numbers there that cannot be held equal, such "
            "as a permutation of the rows, so two runs on one GPU differ too."
        )
        return _note(
            "not-compared", f"randomness in {name} hides any difference", cause, "Switch that off, and compare again."
        )
    if comparison.is_too_noisy or comparison.is_loss_random:
        raise CannotCompare(NOT_REPEATABLE)
    if (path := _batch_norm_of_equal_rows(comparison)) is not None:
        raise CannotCompare(
            f"The rows that reach the BatchNorm {code(reasons.subject.layer_name(path))} differ only by noise that the "
            "model draws. With that held at one value, each GPU's statistics look like the whole batch's. In training "
            "they will not"
        )
    same, cause = _what_agrees(reasons)
    if not any(weight.requires_grad for weight in reasons.subject.model.parameters()):
        cause += " No weight of the model is being trained, so neither the loss nor the gradients were compared."
    elif comparison.whole.loss is None:
        cause += " No loss is known, so neither it nor the gradients were compared."
    if (trainer := reasons.subject.trainer) is not None:
        size = trainer.args.per_device_train_batch_size
        cause += (
            f" Trainer gives each GPU `per_device_train_batch_size` rows, so on {gpus} GPUs a batch has "
            f"{size * gpus:,} rows, not {size:,}, and an epoch has fewer steps."
        )
    return _note("gpus-agree", f"{gpus} GPUs give the same {listed(same)} as one", cause)


def _what_agrees(reasons: Reasons) -> tuple[list[str], str]:
    comparison, has_loss = reasons.comparison, reasons.comparison.whole.loss is not None
    split = f"The rows are split {summed(comparison.shares[0])}"
    same = ["loss"] * has_loss + ["gradients"] * (has_loss and not reasons.are_gradients_in_doubt)
    names = {output: code(output_name(output.keys)) for output in comparison.outputs}
    changed = list(dict.fromkeys(name for output, name in names.items() if comparison.comes_back_changed(output)))
    if not changed:
        return ["outputs", *same], f"{split}, and nothing differs by more than rounding explains."
    if not (same := same or [name for name in dict.fromkeys(names.values()) if name not in changed][:3]):
        raise CannotCompare("No loss is known, and no output of the model can be compared row by row")
    return same, (
        f"{split}. {listed(changed, most=3)} {agreeing(len(changed), 'comes', 'come')} back from the gather with "
        f"another shape or other values{', which does not change this loss' * has_loss}. Nothing else differs by more "
        "than rounding explains."
    )


def _batch_norm_of_equal_rows(comparison: Comparison) -> str | None:
    whole = comparison.whole
    events = (item for lanes in whole.calls for item in lanes[0].events.items() if whole.randomness.has_held)
    for (path, side, *_), event in events:
        if side == "in" and (path, "running_mean") in whole.state and is_batch_norm(comparison.subject.layer(path)):
            rows = event.value.sample
            if rows is not None and rows.any() and distance(rows, rows[:1].expand_as(rows)) <= _EQUAL_ROWS:
                return path
    return None


# Coverage


def _checked(comparison: Comparison) -> Iterator[str]:
    whole, step, rows = comparison.whole, comparison.step, comparison.batch.rows
    how = "the Trainer's own training step"
    if step.loop:
        first = "first " * (len(step.loop.calls("backward")) > 1)
        how = f"your loop in {step.loop.location.place}, up to its {first}`backward`"
    elif whole.guess:
        how = _guess(whole.guess) if whole.loss else "a forward pass"
    cut = ", fewer than yours so that one GPU can hold them" * comparison.batch.was_cut
    size = f" of {counted(rows, 'row')}" if rows else ""
    yield f"one batch{size}{cut}, with {how}"
    if whole.randomness.has_held:
        yield "the same randomness on both sides: dropout was left out, and other draws were held at one value"
    if quiet := comparison.plan.without_noise:
        names = listed(code(comparison.subject.layer_name(path)) for path in sorted(quiet))
        yield f"{names} with `training` off, to stop random numbers that could not be held equal"


def _guess(loss: Loss) -> str:
    if loss.assumed:
        return f"{loss.assumed} as the loss"
    if loss.code is None:
        return "its `training_step`"
    return (
        "the model's own loss"
        if loss.code.startswith("output[")
        else f"{code(loss.code.partition('(')[0])} as the loss"
    )


def _not_checked(reasons: Reasons, unusable_loop: str | None) -> Iterator[str]:
    comparison, subject = reasons.comparison, reasons.subject
    if subject.trainer is None and comparison.step.loop is None:
        why = unusable_loop or "no loop was found that calls this model and then `loss.backward()`"
        what = "your own loop" if comparison.whole.loss else "the loss and the gradients, as no loss is known"
        yield f"{what}: {why}"
    if not reasons.is_complete or (reasons.findings and reasons.random_module is not None):
        yield "further reasons, which this one would hide"
    if reasons.are_gradients_in_doubt:
        yield "why the gradients differ: in this precision rounding can do that, by switching a ReLU on or off"
    if not math.isfinite(comparison.whole.gradient_norm):
        yield "some of the gradients, which are not finite on one GPU either"
    if comparison.split.is_simulated:
        yield f"tensors on the wrong device: the split was simulated, and the {subject.gpus} replicas ran on one"
    if subject.trainer is not None and trainer_memory.autocast_dtype(subject.trainer):
        yield "mixed precision, which Trainer uses on one GPU and not under DataParallel"
    yield "other batches, such as a shorter last one, which `%nbguard check` tries"
