"""A step on one GPU beside the same step on several, and which of their differences rounding cannot explain."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch

from nbguard import trial
from nbguard.live.nested import Keys
from nbguard.progress import progress
from nbguard.report.wording import code
from nbguard.watch.comparing.recording import Key, Lane
from nbguard.watch.comparing.running import Plan, Run, run_step
from nbguard.watch.comparing.steps import Step
from nbguard.watch.comparing.subject import Batch, Subject
from nbguard.watch.comparing.values import Pieces, Value, relative, squares

T = TypeVar("T")

STEP_SECONDS = 600.0  # the user has asked, and may be waiting for a large model on a CPU
_LEAST_GAP, _LEAST_GRADIENT_GAP = 1e-4, 1e-3
_WIDEST_ROUNDING = 0.25
_MARGIN = 3  # over what an error in the last bit of every layer does


class CannotCompare(Exception):
    """The user's code failed, or could not be run. The text is a sentence without its full stop."""


def required(outcome: trial.Outcome[T], what: str) -> T:
    if isinstance(outcome, trial.Failed):
        first_line = str(outcome.error).strip().partition("\n")[0]
        raise CannotCompare(f"{what} raised {code(f'{type(outcome.error).__name__}: {first_line}')}")
    if isinstance(outcome, trial.NotRun):
        raise CannotCompare(f"{what} could not be tried, as {outcome.reason}")
    return outcome.value


@dataclass(frozen=True)
class Output:
    call: int
    keys: Keys
    pieces: Pieces


@dataclass(eq=False)
class Comparison:
    """Each run is a trial of its own, made when it is first needed. Any may raise `CannotCompare`."""

    subject: Subject
    step: Step
    batch: Batch
    plan: Plan
    _rounded: dict[int, Run] = field(default_factory=dict, init=False)

    def run(self, **changes: Any) -> Run:
        work = partial(run_step, self.subject.setup.model, self.step, self.batch.content, replace(self.plan, **changes))
        with progress("comparing a step", 1):
            return required(trial.in_kernel(work, seconds=STEP_SECONDS), "A step")

    def again(self, **changes: Any) -> "Comparison":
        return replace(self, plan=replace(self.plan, **changes))

    def with_other_split(self, step: Step | None = None, **changes: Any) -> "Comparison":
        """One GPU does what it did. Only the several change."""
        other = self.again(**changes)
        other.split = replace(other, step=step or self.step).run()
        other.plan, other.whole = self.plan, self.whole
        return other

    @cached_property
    def whole(self) -> Run:
        return self.run(gpus=1)

    @cached_property
    def split(self) -> Run:
        return self.run()

    def _controls(self) -> Iterator[Run]:
        """One GPU with other rounding. In half precision that may or may not flip a ReLU, so it is tried thrice."""
        for way in (1, 2, 3) if self.is_coarse else (1,):
            if way not in self._rounded:
                self._rounded[way] = self.run(gpus=1, bad_rounding=way, traces=False)
            yield self._rounded[way]

    @property
    def calls(self) -> list[tuple[Lane, list[Lane]]]:
        return [(whole[0], lanes) for whole, lanes in zip(self.whole.calls, self.split.calls, strict=False)]

    @property
    def shares(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(lane.rows for lane in lanes) for lanes in self.split.calls)

    @property
    def have_replicas_returned(self) -> bool:
        return bool(self.split.calls) and all(lane.outputs for lanes in self.split.calls for lane in lanes)

    # What is rounding

    @property
    def least_gap(self) -> float:
        return max(_LEAST_GAP, self.whole.epsilon)

    @property
    def is_coarse(self) -> bool:
        """Whether the model computes in half precision, or in TF32."""
        return self.whole.epsilon > _LEAST_GAP

    def _is_real(self, gap: float | None, least: float, by_rounding: Callable[[Run], float | None]) -> bool:
        if gap is None or gap <= least:
            return False
        return all(gap > _MARGIN * (by_rounding(control) or 0.0) for control in self._controls())

    def _rows_differ(self, pieces: Pieces, in_control: Callable[[Run], Value | None]) -> bool:
        def by_rounding(control: Run) -> float | None:
            rounded = in_control(control)
            return Pieces(pieces.whole, [rounded]).gap() if rounded else None

        return pieces.has_rows and self._is_real(pieces.gap(), self.least_gap, by_rounding)

    def pieces(self, call: int, key: Key | None) -> Pieces | None:
        """None unless every GPU did this as often as the one did, which a loop over the rows does not."""
        whole, lanes = self.calls[call]
        if key not in whole.events or key is None:
            return None
        if any(key not in lane.events or lane.counts[key[:2]] != whole.counts[key[:2]] for lane in lanes):
            return None
        return Pieces(whole.events[key].value, [lane.events[key].value for lane in lanes])

    def parts_at(self, call: int, key: Key) -> bool:
        """Whether a value that has a row for each row differs. Inside the model, their order is free."""

        def in_control(control: Run) -> Value | None:
            event = control.calls[call][0].events.get(key) if call < len(control.calls) else None
            return event.value if event else None

        pieces = self.pieces(call, key)
        return pieces is not None and self._rows_differ(pieces, in_control) and not pieces.has_same_rows(self.least_gap)

    # Outputs, loss and gradients

    @cached_property
    def outputs(self) -> list[Output]:
        return [
            Output(call, keys, Pieces(value, [lane.outputs[keys] for lane in lanes]))
            for call, (whole, lanes) in enumerate(self.calls)
            for keys, value in whole.outputs.items()
            if all(keys in lane.outputs for lane in lanes)
        ]

    def output_differs(self, output: Output) -> bool:
        """In its values, wherever they stand. Where the loss is known, it alone judges outputs that have no rows."""
        pieces = output.pieces
        if pieces.has_rows:
            is_float = pieces.whole.dtype.is_floating_point
            return is_float and self._has_moved(output) and not pieces.has_same_rows(self.least_gap)
        if self.whole.loss is not None or pieces.numbers:
            return False
        return (gap := pieces.gap()) is None or gap > 10 * self.least_gap

    def _has_moved(self, output: Output) -> bool:
        def in_control(control: Run) -> Value | None:
            return control.calls[output.call][0].outputs.get(output.keys) if output.call < len(control.calls) else None

        return self._rows_differ(output.pieces, in_control)

    def is_misjoined(self, output: Output) -> bool:
        return output.pieces.has_rows and output.pieces.row_dims != (self.split.dim,)

    def is_reordered(self, output: Output) -> bool:
        return self._has_moved(output) and output.pieces.has_same_rows(self.least_gap)

    def comes_back_changed(self, output: Output) -> bool:
        """Whether the gather gives something else than one GPU does. A loss for each GPU is to be expected."""
        pieces = output.pieces
        if self.subject.has_own_gather:
            return False
        if pieces.has_rows:
            return self.is_misjoined(output) or self._has_moved(output)
        return not pieces.numbers or not self.calls[output.call][0].slopes.get(output.keys)

    @property
    def is_result_out_of_place(self) -> bool:
        """Without a loss to say which outputs matter, the first is taken for the model's result."""
        first = self.outputs[:1] if self.whole.loss is None and not self.subject.has_own_gather else []
        return any(self.is_misjoined(output) or self.is_reordered(output) for output in first)

    @property
    def is_loss_random(self) -> bool:
        """Whether the losses are apart, and those of two runs on one GPU are too."""
        least = self.least_gap
        return (self.loss_gap or 0.0) > least and (self._loss_gap(self.run(gpus=1)) or 0.0) > least

    @property
    def is_too_noisy(self) -> bool:
        """Whether a gap too wide for any rounding counts as none, since two runs on one GPU are as far apart."""
        plain = (out for out in self.outputs if out.pieces.has_rows and out.pieces.whole.dtype.is_floating_point)
        gaps = [self.loss_gap, *(out.pieces.gap() for out in plain if not self._has_moved(out))]
        return any((gap or 0.0) > min(100 * self.least_gap, _WIDEST_ROUNDING) for gap in gaps)

    @cached_property
    def do_outputs_differ(self) -> bool:
        return any(map(self.output_differs, self.outputs))

    def _loss_gap(self, other: Run) -> float | None:
        return Pieces(self.whole.loss, [other.loss]).gap() if self.whole.loss and other.loss else None

    @property
    def loss_gap(self) -> float | None:
        return self._loss_gap(self.split)

    @property
    def does_loss_differ(self) -> bool:
        return self._is_real(self.loss_gap, self.least_gap, self._loss_gap)

    def gradient_squares(self, other: Run) -> dict[str, tuple[float, float]]:
        """For each weight. One without a gradient has one of zero."""
        ours, theirs = self.whole.gradients, other.gradients
        zeros = {name: torch.zeros_like(gradient) for name, gradient in (ours | theirs).items()}
        return {name: squares(ours.get(name, zero), theirs.get(name, zero)) for name, zero in zeros.items()}

    def _gradient_gap(self, other: Run) -> float | None:
        both = self.gradient_squares(other).values() if self.whole.loss and other.loss else ()
        return relative(*map(math.fsum, zip(*both, strict=True))) if both else None

    @cached_property
    def gradient_gap(self) -> float | None:
        return self._gradient_gap(self.split)

    @cached_property
    def do_gradients_differ(self) -> bool:
        return self._is_real(self.gradient_gap, max(_LEAST_GRADIENT_GAP, self.whole.epsilon), self._gradient_gap)

    @property
    def differs(self) -> bool:
        has_failed = bool(self.split.error) or (self.whole.loss is not None and self.split.loss is None)
        if has_failed or self.is_result_out_of_place:
            return True
        return self.do_outputs_differ or self.do_gradients_differ or self.does_loss_differ
