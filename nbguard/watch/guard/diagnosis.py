"""Ask the rules about a running cell, and stop it or warn by what they find."""

import contextlib
import logging
import math
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from nbguard.analysis.run.schedule import planned_epochs, planned_work, steps_taken
from nbguard.live.garbage import leaving_no_garbage
from nbguard.live.notebook import Notebook
from nbguard.live.saved_stack import Moment, running_frames
from nbguard.report import Finding
from nbguard.report.status import RunStatus
from nbguard.scene.observed import ModelCall, Observed
from nbguard.scene.record import Record, When
from nbguard.scene.scene import Scene
from nbguard.watch.forecast import Examine, Position, Wait, forecast
from nbguard.watch.guard.step_counter import StepCounter
from nbguard.watch.guard.values import BadValue
from nbguard.watch.lightning_walk import forecast_fit
from nbguard.watch.stages_ahead import forecast_stages

logger = logging.getLogger("nbguard")


@dataclass
class Host:
    """What a watched run needs from the world around it."""

    notebook: Callable[[], Notebook]
    examine: Examine
    moments: Callable[[], frozenset[str]]  # at which some rule wants to be asked
    stop: Callable[[tuple[Finding, ...], str], NoReturn]  # given the findings, and what to say if there are none
    show: Callable[[RunStatus], None]
    namespace: dict[str, Any] | None
    keep_going: bool
    looks_ahead: bool = True  # a dry run goes there itself


class RunDiagnosis:
    def __init__(self, host: Host, counter: StepCounter, record: Record, before_stopping: Callable[[], None]) -> None:
        self._host, self._counter, self._record, self._before_stopping = host, counter, record, before_stopping
        self.warnings: dict[str, Finding] = {}
        self.is_under_way = False
        self._asked_about: set[str] = set()
        self._position = Position()
        self._batches_to_wait: int | None = None

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Pause the wrappers. Nothing that goes wrong in nbguard may reach the user's loop."""
        self.is_under_way = True
        try:
            yield
        except Exception:
            logger.debug("watching failed", exc_info=True)
        finally:
            self.is_under_way = False

    def about_step(self, step: Observed, when: When | None) -> None:
        """A loss or gradients that are not finite are looked into once, unless they stop the run."""
        symptoms = {"gradients": bool(step.non_finite_gradients), "loss": not math.isfinite(step.loss or 0)}
        new = {name for name, is_shown in symptoms.items() if is_shown} - self._asked_about
        must_stop = symptoms["gradients"] and not self._host.keep_going
        due: set[When] = {when} if when else set()
        if new or must_stop:
            due.add("not finite")
        if step.is_in_depth and step.optimizer is not None and "first step" not in self._asked_about:
            due.add("first step")
        self._asked_about |= new | due
        findings = self._ask(due, Moment.now(), step)
        self._take(findings, "an optimizer was about to apply gradients that are not finite" if must_stop else None)

    def about_run(self, when: When) -> None:
        self._take(self._ask({when}, Moment.now(), Observed(self._record.steps + 1)))

    def about_ended_run(self) -> None:
        """The scene stands where the run first stepped or predicted, so that a patch edits that loop and runs it."""
        stacks = [known.stack for known in self._record.optimizers]
        stacks += [calls.stack for one in self._record.passes for calls in one.calls if calls.backward_passes]
        if stacks:
            self._warn(self._ask({"cell end"}, stacks[0], Observed(self._record.steps + 1)))
        elif scoring := [one.stack for one in self._record.passes if one.stack and one.calls]:
            self._warn(self._ask({"prediction end"}, scoring[0], Observed(1)))

    def _ask(self, due: set[When], stack: Moment, step: Observed) -> tuple[Finding, ...]:
        if due.isdisjoint(self._host.moments()):
            return ()
        return self._examine(stack, lambda scene: scene.with_record(replace(self._record, step=step), *due))

    def note_pass(self, iterator: Any) -> None:
        """A loader that the run has not read before gives its first batch."""
        self._position, self._batches_to_wait = Position(weakref.ref(iterator), self._counter.steps), None

    def about_later_batches(self, call: ModelCall, step: Observed, *, is_stepping: bool) -> bool:
        """False if it wants to be asked again, at the next batch or step."""
        assert call.moment is not None
        if not self._host.looks_ahead:
            return True
        counter, position, found = self._counter, self._position, None
        is_new = self._batches_to_wait is None
        if is_new:
            position.is_training = call.with_gradients and step.has_run_backward
            position.steps_each_batch = is_stepping
        is_timed = position.is_training or not counter.steps  # evaluation is no part of a training run's count
        is_warm = bool(counter.steps) or not is_stepping
        position.seconds_per_batch = counter.seconds_per_batch if is_timed and is_warm else None
        position.may_wait = is_new and is_timed and position.seconds_per_batch is None
        if self._batches_to_wait and position.seconds_per_batch is None:
            self._batches_to_wait -= 1
            return False
        with self.aside(), leaving_no_garbage():
            found = self._forecast(self._planned(Scene.at(call.moment, self._host.notebook())), call)
        _forget_locals()
        if isinstance(found, Wait):
            self._batches_to_wait = found.batches
            return False
        self._take((found,) if found else ())
        return True

    def _forecast(self, scene: Scene, call: ModelCall) -> Finding | Wait | None:
        found = forecast(scene, call, self._host.examine, self._position)
        return found or (forecast_stages(scene, self._host.examine) if self._position.is_training else None)

    def about_fit(self, fitter: Any, loops: Callable[[], Any]) -> None:
        """Before Lightning's loops begin; once for each class of module, as folds would repeat it."""
        found, kind = None, f"fit {type(fitter.lightning_module).__qualname__}"
        if not self._host.looks_ahead or kind in self._asked_about:
            return
        self._asked_about.add(kind)
        with self.aside(), leaving_no_garbage():
            found = forecast_fit(Scene.at(Moment.now(), self._host.notebook()), fitter, loops, self._host.examine)
        _forget_locals()
        self._take((found,) if found else ())

    def about_bad_value(self, bad: BadValue) -> None:
        findings = self._examine(bad.moment, lambda scene: scene.with_refused_call(bad.call), bad.error)
        # Whatever the user asked, going on would trip a device-side assert.
        where = self._line_of(bad.moment)
        self._stop(findings, f"a value was out of range{where}, and was kept from the GPU ({bad.error})")

    def _examine(
        self, moment: Moment, complete: Callable[[Scene], Scene], error: Exception | None = None
    ) -> tuple[Finding, ...]:
        findings: tuple[Finding, ...] = ()
        with self.aside(), leaving_no_garbage():
            findings = self._host.examine(self._planned(complete(Scene.at(moment, self._host.notebook(), error))))
        _forget_locals()
        return findings

    def _planned(self, scene: Scene) -> Scene:
        """Note how long the run will be, and hand the scene on: one kept in a variable would outlive the collection."""
        counter = self._counter
        if not counter.steps:
            if not (counter.total_steps or counter.total_batches):
                counter.steps_before = max(steps_taken(scene) - counter.passed_over, 0)
            counter.total_steps, counter.total_batches = planned_work(scene)
            counter.epochs_before, counter.total_epochs = planned_epochs(scene, counter.total_batches)
        return scene

    def _line_of(self, moment: Moment) -> str:
        """A replica's value stops the run in the cell's own thread, so the traceback ends elsewhere."""
        with self.aside():
            frames = Scene.at(moment, self._host.notebook()).user_frames
            if frames and frames[-1].location:
                return f" in `{frames[-1].location.text}`"
        return ""

    def _take(self, findings: tuple[Finding, ...], reason_to_stop: str | None = None) -> None:
        if reason_to_stop or (not self._host.keep_going and any(found.severity == "error" for found in findings)):
            self._stop(findings, reason_to_stop or "")
        self._warn(findings)

    def _warn(self, findings: tuple[Finding, ...]) -> None:
        for finding in findings:
            self._record.reported.add(finding.rule)
            self.warnings.setdefault(finding.rule, finding)

    def _stop(self, findings: tuple[Finding, ...], reason: str) -> NoReturn:
        self._before_stopping()
        self._host.stop(findings, reason)


def _forget_locals() -> None:
    """Before Python 3.13, reading a running function's variables leaves a copy that keeps their tensors alive."""
    if sys.version_info < (3, 13) and sys.gettrace() is None:
        for frame in running_frames()[2:]:
            if frame.f_code.co_flags & 1 and "locals" not in frame.f_code.co_names:  # a function's, not a module's
                frame.f_locals.clear()
