"""Follow a run from step to step, and ask the rules whenever there is something to ask about."""

import cmath
import contextlib
import logging
import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import get_ident
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler, dataloader

from nbguard.report import Finding
from nbguard.report.status import RunState, RunStatus
from nbguard.scene.moments import Moment, running_frames
from nbguard.scene.notebook import Notebook
from nbguard.scene.observed import ModelCall, Observed
from nbguard.scene.scene import Scene
from nbguard.scene.schedule import planned_work
from nbguard.watch.first_step import attach_nodes, trace_calls
from nbguard.watch.forecast import Examine, forecast
from nbguard.watch.gradients import CarriedGradients, gradient_totals, parameters_of, with_non_finite_gradients
from nbguard.watch.model_calls import ModelCalls, lighten
from nbguard.watch.seams import Function, Seams
from nbguard.watch.step_hooks import StepHooks
from nbguard.watch.tally import Tally
from nbguard.watch.values import Suspect, ValueGuard, read_sums

logger = logging.getLogger("nbguard")

REDRAW_SECONDS = 0.5
MOST_CALLS = 16  # kept of one step
MOST_FORECASTS = 6
MOST_WEIGHTS = 10_000

_is_tracing, _transform = torch._C._is_tracing, torch._C._functorch.peek_interpreter_stack
_dispatch_modes = torch._C._len_torch_dispatch_stack


@dataclass
class Host:
    """What a watched run needs from the world around it."""

    notebook: Callable[[], Notebook]
    examine: Examine
    stop: Callable[[tuple[Finding, ...], str], NoReturn]  # given the findings, and what to say if there are none
    show: Callable[[RunStatus], None]
    namespace: dict[str, Any] | None
    keep_going: bool


class WatchedRun:
    """Traces the first step in depth, and from then on keeps only a few cheap seams."""

    def __init__(self, host: Host) -> None:
        self.host, self.tally = host, Tally()
        self.warnings: dict[str, Finding] = {}
        self._pid, self._thread, self._is_examining = os.getpid(), get_ident(), False
        self._is_capturing = False
        self._seams = Seams(self._is_paused, host.namespace)
        self._deep_seams = Seams(self._is_paused, host.namespace)
        self._calls = ModelCalls(self._model_returned, self._release_stale_graphs)
        self._values = ValueGuard(self._bad_value, self._calls.wrapper_moment)
        self._carried = CarriedGradients()
        self._step = Observed(1, is_in_depth=True)
        self._losses: list[Tensor] = []
        self._shapes_in_graphs: list[tuple[Tensor, torch.Size]] = []
        self._unscaled: Tensor | None = None
        self._backward_depth = 0
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._passes_seen: set[int] = set()
        self._wants_forecast = self._has_new_batch = False
        self._to_forecast: ModelCall | None = None
        self._reported: set[str] = set()
        self._redraw_at = 0.0

    def start(self) -> None:
        seams = self._seams
        self._calls.install(seams)
        self._values.install(seams)
        seams.wrap(dataloader._BaseDataLoaderIter, "__next__", self._next_batch)
        seams.wrap(torch.autograd, "backward", self._backward)
        seams.wrap(torch.amp.GradScaler, "scale", self._scale)
        seams.wrap(torch.amp.GradScaler, "update", self._scaler_updated)
        seams.wrap(torch.cuda.CUDAGraph, "capture_begin", self._capture)
        seams.enter_context(Seams(lambda: False)).wrap(torch.cuda.CUDAGraph, "capture_end", self._end_capture)
        StepHooks(self._check_step, self._after_step, self._is_paused).install(seams)
        seams.enter_context(self._deep_seams)
        trace_calls(self._deep_seams, lambda: self._step.traced, self._calls.wrapper_moment)

    def finish(self, *, has_failed: bool) -> None:
        """Remove every hook. A bad value in the last batch still stops the cell: no result may rest on one unseen."""
        self._seams.close()
        try:
            if not has_failed:
                self._values.read()
        finally:  # a traceback can keep this object alive
            self._step, self._shapes_in_graphs = Observed(self._step.step), []
            self._to_forecast = self._unscaled = None
            self._values.unread.clear()
            self._carried.trails.clear()

    def status(self, state: RunState) -> RunStatus:
        return self.tally.status(self._calls.lanes, tuple(found.title for found in self.warnings.values()), state)

    @property
    def has_begun(self) -> bool:
        return bool(self._calls.lanes and (self.tally.batches or self.tally.steps or self._losses))

    def _is_paused(self) -> bool:
        if self._is_examining or self._is_capturing:
            return True
        if get_ident() != self._thread and not self._calls.running_wrappers:
            return True  # the thread may belong to another cell
        # These, which compilers and exporters use too, would record the guard's operations or have no values to read.
        return bool(_is_tracing() or _transform() or _dispatch_modes())

    def _capture(self, begin: Function, *args: Any, **kwargs: Any) -> None:
        """While a CUDA graph is captured, no value can be read."""
        begin(*args, **kwargs)
        self._is_capturing = True

    def _end_capture(self, end: Function, *args: Any, **kwargs: Any) -> None:
        self._is_capturing = False
        end(*args, **kwargs)

    # Batches and model calls

    def _next_batch(self, fetch: Function, iterator: Any) -> Any:
        if os.getpid() != self._pid:
            return fetch(iterator)
        if not self.tally.batches and not self.tally.steps:
            self.tally.start()
        if self._to_forecast:
            self._look_ahead()
        if not self._step.has_run_backward:
            self._values.read()
            self._step.calls.clear()
            self._step.traced.clear()
        self._values.new_batch()
        if not iterator._num_yielded:
            self._note_pass(_identity(iterator))
        batch = fetch(iterator)
        self._has_new_batch = True
        if not self.tally.steps:
            self.tally.batches += 1
            self._redraw()
        return batch

    def _note_pass(self, identity: int) -> None:
        if identity not in self._passes_seen and len(self._passes_seen) < MOST_FORECASTS:
            self._passes_seen.add(identity)
            self._wants_forecast = self._calls.is_in_depth = True

    def _release_stale_graphs(self) -> None:
        """While a graph lives, autograd expects its weights to keep their shapes."""
        if any(weight.shape != shape for weight, shape in self._shapes_in_graphs):
            self._step.traced, self._step.loss_nodes, self._shapes_in_graphs = [], [], []

    def _model_returned(self, call: ModelCall) -> None:
        self._values.read_if_urgent()
        if len(self._step.calls) < MOST_CALLS:
            self._step.calls.append(call)
            if len(self._step.calls) > 1:
                lighten(self._step.calls, self._to_forecast)
        if self._step.is_in_depth and call.with_gradients and len(self._shapes_in_graphs) < MOST_WEIGHTS:
            self._shapes_in_graphs += [
                (weight, weight.shape) for weight in call.model.parameters() if not is_lazy(weight)
            ]
        if self._wants_forecast and call.moment and call.rows:
            self._wants_forecast, self._to_forecast = False, call
            self._calls.is_in_depth = self._step.is_in_depth

    # Backward passes and optimizer steps

    def _scale(self, scale: Function, scaler: Any, outputs: Any) -> Any:
        self._unscaled = outputs.detach() if isinstance(outputs, Tensor) else None
        return scale(scaler, outputs)

    def _backward(self, backward: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self._backward_depth:  # gradient checkpointing runs backward passes of its own
            return backward(tensors, *args, **kwargs)
        step, loss, self._unscaled = self._step, tensors if self._unscaled is None else self._unscaled, None
        if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point() and not loss.is_meta:
            self._losses = [*self._losses[-MOST_CALLS:], loss.detach()] if step.has_run_backward else [loss.detach()]
            if step.is_in_depth and isinstance(tensors, Tensor):
                step.loss_nodes.append(tensors.grad_fn)
        if step.traced:
            with self._examining():
                for root in tensors if isinstance(tensors, list | tuple) else [tensors]:
                    attach_nodes(getattr(root, "grad_fn", None))
        step.has_run_backward = True
        if self._has_new_batch and self.tally.steps:  # evaluation batches are no part of the training's progress
            self.tally.batches += 1
        self._has_new_batch = False
        if self._carried.trails:
            self._carried.before_backward()
        self._backward_depth += 1
        try:
            backward(tensors, *args, **kwargs)
        finally:
            self._backward_depth -= 1
        if self._carried.trails:
            self._carried.after_backward()
        if step.is_in_depth and len(step.loss_nodes) > 4 * MOST_CALLS:  # the weights are updated by hand
            self._end_depth()
        return None

    def _scaler_updated(self, update: Function, *args: Any, **kwargs: Any) -> None:
        if self._step.has_run_backward:  # the scaler skipped this step
            self._check_step(None)
            self._step = Observed(self._step.step, is_in_depth=self._step.is_in_depth)
        update(*args, **kwargs)

    def _check_step(self, optimizer: Any) -> None:
        step, flags, losses = self._step, self._values.flags(), self._losses
        step.optimizer, step.step, self._losses = optimizer, self.tally.step_of(optimizer), []
        # A fused optimizer is told of an overflow by its GradScaler, and skips the step itself.
        is_applied = optimizer is not None and getattr(optimizer, "found_inf", None) is None
        on_cpu, on_gpus = gradient_totals(optimizer) if is_applied else (0.0, [])
        bad_values, loss, norms = read_sums(flags, losses, on_gpus)
        if optimizer is not None:
            self._optimizers.add(optimizer)
        if flags:
            self._values.settle(bad_values > 0)
        if losses:
            step.loss = loss
            self.tally.add_loss(step.step, loss)
        if not cmath.isfinite(on_cpu + norms):
            step.non_finite_gradients = with_non_finite_gradients(optimizer)
        step.keeps_old_gradients = bool(self._carried.trails) and self._carried.are_carried(optimizer)
        is_plain = not (step.is_in_depth or step.keeps_old_gradients or step.non_finite_gradients or self._to_forecast)
        if not (is_plain and math.isfinite(loss)):
            self._ask_about(step)

    def _ask_about(self, step: Observed) -> None:
        symptoms = {
            "gradients": bool(step.non_finite_gradients),
            "loss": step.loss is not None and not math.isfinite(step.loss),
            "carried": step.keeps_old_gradients,
            "first step": step.is_in_depth and step.optimizer is not None,
        }
        new = {name for name, is_shown in symptoms.items() if is_shown} - self._reported
        must_stop = symptoms["gradients"] and not self.host.keep_going
        if new or must_stop:
            self._reported |= new
            findings = self._examine(Moment.now(), lambda scene: scene.with_observed(step))
            self._take(findings, "an optimizer was about to apply gradients that are not finite" if must_stop else None)
        if self._to_forecast:
            self._look_ahead()

    def _after_step(self, optimizer: Any) -> None:
        if self._step.is_in_depth:
            self._end_depth()
        if self._step.optimizer is optimizer:  # a subclass's step may call its base's, which is the same step
            self.tally.count_step(optimizer)
            self._carried.after_step(optimizer)
            self._values.stepped()
            self._step = Observed(self.tally.steps + 1)
            self._redraw()

    def _end_depth(self) -> None:
        self._deep_seams.close()
        self._step.is_in_depth = False
        self._step.traced, self._step.loss_nodes, self._shapes_in_graphs = [], [], []
        self._calls.is_in_depth = self._wants_forecast

    def _redraw(self) -> None:
        if time.monotonic() >= self._redraw_at and self.has_begun and os.getpid() == self._pid:
            with self._examining():
                self.host.show(self.status("running"))
            self._redraw_at, self._calls.wants_lanes = time.monotonic() + REDRAW_SECONDS, True

    # Asking the rules

    @contextlib.contextmanager
    def _examining(self) -> Iterator[None]:
        """Pause the seams. Nothing that goes wrong in nbguard may reach the user's loop."""
        self._is_examining = True
        try:
            yield
        except Exception:
            logger.debug("watching failed", exc_info=True)
        finally:
            self._is_examining = False

    def _examine(
        self, moment: Moment, complete: Callable[[Scene], Scene], error: Exception | None = None
    ) -> tuple[Finding, ...]:
        findings: tuple[Finding, ...] = ()
        with self._examining():
            scene = complete(Scene.at(moment, self.host.notebook(), error))
            if not self.tally.steps:
                self.tally.total_steps, self.tally.total_batches = planned_work(scene)
            findings = self.host.examine(scene)
        _forget_locals()
        return findings

    def _look_ahead(self) -> None:
        assert self._to_forecast is not None
        call, self._to_forecast, finding = self._to_forecast, None, None
        assert call.moment is not None
        seconds = self.tally.seconds / max(self.tally.batches, 1)
        with self._examining():
            scene = Scene.at(call.moment, self.host.notebook())
            if not self.tally.steps:
                self.tally.total_steps, self.tally.total_batches = planned_work(scene)
            finding = forecast(scene, call, self.host.examine, seconds)
        _forget_locals()
        self._take((finding,) if finding else ())

    def _bad_value(self, suspect: Suspect) -> None:
        error = suspect.error()
        findings = self._examine(suspect.moment, lambda scene: scene.with_evidence(**suspect.as_evidence()), error)
        # Whatever the user asked, going on would train on values that were made up.
        where = self._line_of(suspect.moment)
        self._stop(findings, f"a value was out of range{where}, and was kept from the GPU ({error})")

    def _line_of(self, moment: Moment) -> str:
        """The flags are read later, so the traceback ends elsewhere."""
        with self._examining():
            frames = Scene.at(moment, self.host.notebook()).user_frames
            if frames and frames[-1].location:
                return f" in `{frames[-1].location.text}`"
        return ""

    def _take(self, findings: tuple[Finding, ...], reason_to_stop: str | None = None) -> None:
        if reason_to_stop or (not self.host.keep_going and any(found.severity == "error" for found in findings)):
            self._stop(findings, reason_to_stop or "")
        for finding in findings:
            self.warnings.setdefault(finding.rule, finding)

    def _stop(self, findings: tuple[Finding, ...], reason: str) -> NoReturn:
        """Leave no gradient behind: the next run would add its own to them."""
        parameters = [p for optimizer in self._optimizers for p in parameters_of(optimizer)]
        for parameter in (*parameters, *(p for call in self._step.calls for p in call.model.parameters())):
            parameter.grad = None
        self._step, self._losses = Observed(self._step.step), []
        self.host.stop(findings, reason)


def _identity(iterator: Any) -> int:
    """Tells one loader's passes from another's, also where each epoch makes its loader anew."""
    batches = iterator._index_sampler
    is_plain = type(batches) is BatchSampler and type(batches.sampler) in (RandomSampler, SequentialSampler)
    return (
        hash((type(iterator._dataset), batches.batch_size, len(batches.sampler))) if is_plain else id(iterator._dataset)
    )


def _forget_locals() -> None:
    """Before Python 3.13, reading a running function's variables leaves a copy that keeps their tensors alive."""
    if sys.version_info < (3, 13) and sys.gettrace() is None:
        for frame in running_frames()[2:]:
            if frame.f_code.co_flags & 1 and "locals" not in frame.f_code.co_names:  # a function's, not a module's
                frame.f_locals.clear()
