"""Follow a run from step to step, and notice when there is something to ask the rules about."""

import math
import os
import time
from functools import partial
from threading import get_ident
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler, SubsetRandomSampler

from nbguard import trial
from nbguard.integrations.dataloader import iterator_class
from nbguard.integrations.lightning_walk import before_loops
from nbguard.integrations.optimizers import parameters_of
from nbguard.integrations.training_hooks import (
    dispatch_modes,
    is_at_start,
    is_being_traced,
    is_in_backward_of,
    source_of,
)
from nbguard.live.saved_stack import Moment
from nbguard.report.status import RunState, RunStatus
from nbguard.scene.observed import ModelCall, Observed
from nbguard.scene.record import Record, When
from nbguard.watch.first_step import attach_nodes, trace_calls
from nbguard.watch.function_wrappers import Function, FunctionWrappers
from nbguard.watch.guard.compiled_inputs import CompiledInputs
from nbguard.watch.guard.diagnosis import Host, RunDiagnosis
from nbguard.watch.guard.gradients import gradient_norms, read_sums, with_non_finite_gradients
from nbguard.watch.guard.input_budget import InputBudget, let_objects_go
from nbguard.watch.guard.phases import LoaderPass
from nbguard.watch.guard.readings import Readings
from nbguard.watch.guard.recorder import Recorder
from nbguard.watch.guard.step_counter import StepCounter
from nbguard.watch.guard.step_hooks import BackwardStopped, StepHooks, StepsInBackward
from nbguard.watch.guard.values import ValueGuard
from nbguard.watch.model_calls import ModelCalls

REDRAW_SECONDS = 1.0  # training waits for a few milliseconds at each
MOST_CALLS = 16  # kept of one step
MOST_FORECASTS = 6
MOST_WEIGHTS = 10_000

_process = SimpleNamespace(id=os.getpid())  # spares each batch a system call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_process, "id", os.getpid()))


class WatchedRun:
    """Traces the first step in depth, and from then on keeps only a few cheap wrappers."""

    def __init__(self, host: Host) -> None:
        self.host, self.counter = host, StepCounter()
        self.record = Record()
        self._diagnosis = RunDiagnosis(host, self.counter, self.record, self._abandon_step)
        self._recorder = Recorder(self.record, self._diagnosis.aside)
        self.warnings = self._diagnosis.warnings
        self._pid, self._thread = os.getpid(), get_ident()
        self._trial, self._modes = trial.current(), dispatch_modes()  # those of a dry run
        self._is_capturing = False
        self._wrappers = FunctionWrappers(self._is_paused, host.namespace)
        self._deep_wrappers = FunctionWrappers(self._is_paused, host.namespace)
        self._readings = Readings(self.counter, host.namespace, self._diagnosis.aside)
        self._clock, self._phases = self._readings.clock, self._readings.phases
        self._calls = ModelCalls(self._model_returned, self._release_stale_graphs, self._way_to_call, self._clock)
        self._values = ValueGuard(self._diagnosis.about_bad_value, self._calls.wrapper_moment)
        self._compiled = CompiledInputs(self._values.ranges)
        self._carried, self._inputs = self._recorder.carried, InputBudget()
        self._step = Observed(1, is_in_depth=True)
        self._loss: float | Tensor | None = None  # of the step so far; one on a GPU is read with the gradients
        self._shapes_in_graphs: list[tuple[Tensor, torch.Size]] = []
        self._unscaled: Tensor | None = None
        self._backward_depth = 0
        self._in_backward, self._is_in_method = StepsInBackward(), False
        self._passes_seen: set[int] = set()
        self._wants_forecast = self._has_new_batch = False
        self._to_forecast: ModelCall | None = None
        self._redraw_at = 0.0

    def start(self) -> None:
        wrappers = self._wrappers
        self._readings.install(wrappers, self._calls)
        self._calls.install(wrappers)
        self._values.install(wrappers)
        wrappers.wrap(iterator_class(), "__next__", self._next_batch)
        wrappers.wrap(torch.autograd, "backward", self._backward)
        wrappers.wrap(Tensor, "backward", self._backward_method)
        wrappers.wrap(torch.amp.GradScaler, "scale", self._scale)
        wrappers.wrap(torch.amp.GradScaler, "update", self._scaler_updated)
        wrappers.wrap(torch.cuda.CUDAGraph, "capture_begin", self._capture)
        wrappers.enter_context(FunctionWrappers(lambda: False)).wrap(
            torch.cuda.CUDAGraph, "capture_end", self._end_capture
        )
        StepHooks(self._before_step, self._stepped, self._are_steps_paused).install(wrappers)
        before_loops(wrappers, wrappers.wrap, self._diagnosis.about_fit)
        wrappers.enter_context(self._deep_wrappers)
        self._recorder.install(wrappers, self._deep_wrappers)
        trace_calls(self._deep_wrappers, lambda: self._step.traced, self._calls.wrapper_moment)

    def finish(self) -> None:
        """Remove every hook, and let go of the user's tensors: a traceback can keep this object alive."""
        self._wrappers.close()
        self._step, self._shapes_in_graphs = Observed(self._step.step), []
        self._to_forecast = self._unscaled = None
        self._carried.forget()
        self._calls.on_output = None
        if os.getpid() == self._pid:
            self._readings.finish()

    def ask_at_end(self) -> None:
        """After `finish`, if the cell ended well."""
        self._diagnosis.about_ended_run()

    def status(self, state: RunState) -> RunStatus:
        titles = tuple(found.title for found in self.warnings.values())
        counted = self.counter.status(tuple(self._calls.lanes), titles, state, self.record.skipped_steps)
        return self._readings.added_to(counted)

    @property
    def has_begun(self) -> bool:
        counts = self.counter.batches, self.counter.steps, self.counter.passed_over
        return bool(self._calls.lanes and (any(counts) or self._loss is not None))

    def _is_paused(self) -> bool:
        if self._diagnosis.is_under_way or self._is_capturing or trial.current() is not self._trial:
            return True
        if get_ident() != self._thread and not self._calls.running_wrappers:
            return True  # the thread may belong to another cell
        return is_being_traced(self._modes)  # the guard's operations would be recorded, or have no values to read

    def _is_in_backward(self) -> bool:
        return self._backward_depth > 0 and is_in_backward_of(self._thread)

    def _are_steps_paused(self) -> bool:
        return not self._is_in_backward() and self._is_paused()

    def _capture(self, begin: Function, *args: Any, **kwargs: Any) -> None:
        """While a CUDA graph is captured, no value can be read."""
        begin(*args, **kwargs)
        self._is_capturing = True

    def _end_capture(self, end: Function, *args: Any, **kwargs: Any) -> None:
        self._is_capturing = False
        end(*args, **kwargs)

    # Batches and model calls

    def _next_batch(self, fetch: Function, iterator: Any) -> Any:
        if _process.id != self._pid:
            return fetch(iterator)
        if not self.counter.batches and not self.counter.steps:
            self.counter.start()
        if self._to_forecast:
            self._clock.enter(None)
            self._look_ahead(is_stepping=False)
        if not self._step.has_run_backward:
            self._step.calls.clear()
            self._step.traced.clear()
        elif self._values.has_gpu:
            let_objects_go(self._step.calls, self._to_forecast)
        if is_at_start(iterator):
            self._note_pass(iterator)
        current, reading = self._recorder.fetching(iterator), self._phases.fetching(iterator)
        self._clock.enter("data")
        try:
            batch = self._calls.fetching(fetch, iterator)
        except StopIteration:
            reading.is_exhausted = True
            raise
        finally:
            self._clock.enter("other")
        current.batches += 1
        reading.batches += 1
        self._has_new_batch = True
        if not self.counter.steps:
            self.counter.batches += 1
            if time.monotonic() >= self._redraw_at:
                self._redraw()
            if self.counter.batches == 2:
                self.counter.end_warm_up(batches_done=1)
        return batch

    def _note_pass(self, iterator: Any) -> None:
        self._clock.enter(None)
        self.counter.end_round()
        if when := self._recorder.end_pass():
            self._diagnosis.about_run(when)
        dataset, batches = source_of(iterator)
        identity, length = _identity_and_length(dataset, batches)
        order = type(getattr(batches, "sampler", None))
        loader = hash((identity, order))
        rows = len(batches.sampler) if order in (RandomSampler, SubsetRandomSampler) else 0
        self._recorder.begin_pass(iterator, loader, dataset, shuffled_rows=rows)
        self._phases.begin_pass(iterator, LoaderPass(loader, id(dataset), length))
        if identity not in self._passes_seen and len(self._passes_seen) < MOST_FORECASTS:
            self._passes_seen.add(identity)
            self._diagnosis.note_pass(iterator)
            self._wants_forecast = self._calls.is_in_depth = True

    def _way_to_call(self, call: Function, module: torch.nn.Module, args: Any, kwargs: Any) -> Function:
        """Compiled code passes by the checks, so a call that they would stop runs eagerly."""
        if self._values.has_gpu and self._compiled.is_watched(module):
            with self._diagnosis.aside():
                if self._compiled.would_assert(module, args, kwargs):
                    call = torch.compiler.set_stance("force_eager")(call)
        return call

    def _release_stale_graphs(self) -> None:
        """While a graph lives, autograd expects its weights to keep their shapes."""
        if any(weight.shape != shape for weight, shape in self._shapes_in_graphs):
            self._step.traced, self._step.loss_nodes, self._shapes_in_graphs = [], [], []

    def _model_returned(self, call: ModelCall) -> None:
        self._recorder.called(call)
        if len(self._step.calls) < MOST_CALLS:
            self._step.calls.append(call)
        if self._step.is_in_depth and call.with_gradients and len(self._shapes_in_graphs) < MOST_WEIGHTS:
            self._shapes_in_graphs += [
                (weight, weight.shape) for weight in call.model.parameters() if not is_lazy(weight)
            ]
        if self._wants_forecast and call.moment and call.rows:
            self._wants_forecast, self._to_forecast = False, call
            self._calls.is_in_depth = self._step.is_in_depth
        if self._values.has_gpu or len(self._step.calls) > 1:
            is_listed = self._step.calls[-1] is call
            if is_listed or call is self._to_forecast:
                self._inputs.apply(self._step.calls if is_listed else [*self._step.calls, call], self._to_forecast)
        self._calls.on_output = self._readings.note_output if self._phases.called(call) else None
        if self._phases.is_evaluating:
            self._clock.abandon_step()
            if time.monotonic() >= self._redraw_at:
                self._redraw()
        elif self.counter.steps and time.monotonic() >= self._redraw_at + REDRAW_SECONDS:  # a step of many batches
            self._redraw()

    # Backward passes and optimizer steps

    def _scale(self, scale: Function, scaler: Any, outputs: Any) -> Any:
        self._unscaled = outputs.detach() if isinstance(outputs, Tensor) else None
        if self._step.is_in_depth and scaler.is_enabled():
            self._recorder.note("scale")
        return scale(scaler, outputs)

    def _backward(self, backward: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self._backward_depth:  # gradient checkpointing runs backward passes of its own
            return backward(tensors, *args, **kwargs)
        step, loss, self._unscaled = self._step, tensors if self._unscaled is None else self._unscaled, None
        if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point() and not loss.is_meta:
            value = loss.item() if loss.is_cpu else loss.detach()
            self._loss = _added(self._loss, value) if step.has_run_backward else value
            if step.is_in_depth and isinstance(tensors, Tensor):
                step.loss_nodes.append(tensors.grad_fn)
        if step.traced:
            with self._diagnosis.aside():
                for root in tensors if isinstance(tensors, list | tuple) else [tensors]:
                    attach_nodes(getattr(root, "grad_fn", None))
        step.has_run_backward = True
        self._recorder.backward()
        self._readings.before_backward()
        self._calls.on_output = None
        if step.is_in_depth:
            self._recorder.note("backward")
        if self._has_new_batch and self.counter.steps:  # evaluation batches are no part of the training's progress
            self.counter.batches += 1
        self._has_new_batch = False
        if self._carried.is_following:
            self._carried.before_backward()
        self._run_backward(partial(backward, tensors, *args, **kwargs))
        if step.is_in_depth and len(step.loss_nodes) > 4 * MOST_CALLS:  # the weights are updated by hand
            self._end_depth()
        return None

    def _run_backward(self, backward: Function) -> None:
        self._backward_depth += 1
        known_optimizers = len(self.record.optimizers)
        self._clock.enter("backward")
        try:
            backward()
        except BackwardStopped:
            pass  # `_finish_steps` asks the rules, and stops the run
        except BaseException:
            self._in_backward.take()
            raise
        finally:
            self._backward_depth -= 1
            self._clock.enter("other")
        if self._carried.is_following:
            self._carried.after_backward()
        for known in self.record.optimizers[known_optimizers:]:
            known.stack = Moment.now()  # that of autograd's thread does not reach the cell
        if not self._is_in_method:
            self._finish_steps()

    def _backward_method(self, backward: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A `TorchFunctionMode` is off inside `Tensor.backward`, and the rules need to see tensors as the user does."""
        if self._is_in_method or self._backward_depth:
            return backward(*args, **kwargs)
        self._is_in_method = True
        try:
            result = backward(*args, **kwargs)
        finally:
            self._is_in_method = False
        self._finish_steps()
        return result

    def _scaler_updated(self, update: Function, scaler: Any, *args: Any, **kwargs: Any) -> None:
        if self._step.has_run_backward:  # no optimizer has stepped
            self._step.is_skipped = scaler.is_enabled()
            self._check_step(None)
            self.counter.pass_over()
            self._clock.abandon_step()
            self._step = Observed(self._step.step, is_in_depth=self._step.is_in_depth)
            if self._step.is_in_depth:
                self.record.order.clear()
            if self.counter.steps and time.monotonic() >= self._redraw_at:
                self._redraw()
        update(scaler, *args, **kwargs)

    def _before_step(self, optimizer: Any) -> None:
        """Inside a backward pass the gradients are only read. A trial would race with autograd's other threads."""
        if not self._is_in_backward():
            self._check_step(optimizer)
            return
        with self._in_backward.lock:
            must_stop = not self.host.keep_going
            if not (must_stop and self._step.non_finite_gradients):
                self._in_backward.note(self._read_step(optimizer))
            if must_stop and self._step.non_finite_gradients:
                raise BackwardStopped

    def _stepped(self, optimizer: Any) -> None:
        if self._is_in_backward():
            self._in_backward.optimizers[id(optimizer)] = optimizer
        else:
            self._after_step(optimizer)

    def _finish_steps(self) -> None:
        if (taken := self._in_backward.take()) is None:
            return
        optimizers, when = taken
        self._clock.enter(None)
        self._ask_about_step(when)
        for optimizer in optimizers:
            self._step.optimizer = optimizer
            self._after_step(optimizer)

    def _check_step(self, optimizer: Any) -> None:
        self._clock.enter(None)
        self._ask_about_step(self._read_step(optimizer))
        self._clock.enter("optimizer")

    def _read_step(self, optimizer: Any) -> When | None:
        step = self._step
        step.optimizer, step.step = optimizer, self.counter.step_of(optimizer)
        loss, norm = self._read_loss_and_gradients(optimizer)
        is_partial = self._backward_depth > 0  # inside a backward pass, each weight has an optimizer of its own
        if loss is not None or not is_partial:
            self._readings.add_step(optimizer, self._name_of, loss, None if step.is_skipped or is_partial else norm)
        if step.is_skipped:
            return self._recorder.skipped()
        return None if optimizer is None else self._recorder.before_step(optimizer)

    def _ask_about_step(self, when: When | None) -> None:
        step = self._step
        if when or step.is_in_depth or step.non_finite_gradients or not math.isfinite(step.loss or 0):
            self._diagnosis.about_step(step, when)
        if self._to_forecast:
            self._look_ahead(is_stepping=True)

    def _read_loss_and_gradients(self, optimizer: Any) -> tuple[float | None, float | None]:
        """With one wait for the GPUs. Returns the loss and the gradients' norm, as far as they are known."""
        step, loss, clipped, self._loss = self._step, self._loss, self._readings.norm_before_clipping(), None
        # A fused optimizer is told of an overflow by its GradScaler, and skips the step itself.
        overflow = getattr(optimizer, "found_inf", None)
        is_readable = optimizer is not None and overflow is None
        norm, on_gpus, is_true_norm = gradient_norms(optimizer) if is_readable else (0.0, [], False)
        if isinstance(loss, Tensor) or isinstance(clipped, Tensor) or on_gpus or overflow is not None:
            groups = ([] if one is None else [one] for one in (loss, clipped, overflow))
            squares, read_loss, read_clipped, overflows = read_sums(on_gpus, *groups)
            loss, clipped = None if loss is None else read_loss, None if clipped is None else read_clipped
            norm = math.hypot(norm, math.sqrt(squares))
            step.is_skipped |= overflows > 0
        if loss is not None:
            step.loss = loss
        if not math.isfinite(norm):
            step.non_finite_gradients = with_non_finite_gradients(optimizer)
            is_true_norm = bool(step.non_finite_gradients)  # or only the norm has overflowed
        return loss, norm if clipped is None and is_true_norm else clipped

    def _name_of(self, optimizer: object) -> str | None:
        variables = list((self.host.namespace or {}).items())
        return next((name for name, value in variables if value is optimizer and not name.startswith("_")), None)

    def _look_ahead(self, *, is_stepping: bool) -> None:
        call, self._to_forecast = self._to_forecast, None
        assert call is not None
        if not self._diagnosis.about_later_batches(call, self._step, is_stepping=is_stepping):
            self._to_forecast = call

    def _after_step(self, optimizer: Any) -> None:
        self._clock.enter(None)
        if self._step.is_in_depth:
            self._end_depth()
        if self._step.optimizer is optimizer:  # a subclass's step may call its base's, which is the same step
            steps_before = self.counter.steps
            self.counter.count_step(optimizer)
            if self.counter.steps > steps_before and self._clock.is_timing:
                self._clock.end_step(self.counter.steps_tried)
            self._recorder.after_step(optimizer, self.counter.steps, self._step.is_skipped)
            self._step = Observed(self.counter.steps + 1)
            if time.monotonic() >= self._redraw_at:
                self._redraw()
            if self.counter.steps == 1:
                self.counter.end_warm_up(self.counter.batches)
            if self.counter.steps > steps_before and self._trial is None:
                self._clock.begin_step(self._calls.lanes)
                return
        self._clock.enter("other")

    def _end_depth(self) -> None:
        self._deep_wrappers.close()
        self._step.is_in_depth = False
        self._step.traced, self._step.loss_nodes, self._shapes_in_graphs = [], [], []
        self._calls.is_in_depth = self._wants_forecast

    def _redraw(self) -> None:
        if self.has_begun and os.getpid() == self._pid:
            self._clock.enter(None)
            with self._diagnosis.aside():
                self.host.show(self.status("running"))
            self._clock.enter("other")
            self._clock.time_some_more()
            self._redraw_at, self._calls.wants_lanes = time.monotonic() + REDRAW_SECONDS, True

    def _abandon_step(self) -> None:
        """Leave no gradient behind: the next run would add its own to them."""
        parameters = [p for known in self.record.optimizers if known.optimizer for p in parameters_of(known.optimizer)]
        for parameter in (*parameters, *(p for call in self._step.calls for p in call.model.parameters())):
            parameter.grad = None
        self._step, self._loss = Observed(self._step.step), None


def _added(total: float | Tensor | None, loss: float | Tensor) -> float | Tensor:
    """Waits for no device."""
    if total is None:
        return loss
    if isinstance(loss, Tensor):
        loss = loss.to(total.device if isinstance(total, Tensor) else loss.device, torch.float32)
    return (total.float() if isinstance(total, Tensor) else total) + loss


def _identity_and_length(dataset: Any, batches: Any) -> tuple[int, int | None]:
    """The identity tells one loader's passes from another's, also where each epoch makes its loader anew."""
    order: object = type(batches.sampler) if type(batches) is BatchSampler else None
    if order not in (RandomSampler, SequentialSampler):
        return id(dataset), len(batches) if order is DistributedSampler else None
    rows, size = len(batches.sampler), batches.batch_size
    return hash((type(dataset), size, rows)), rows // size if batches.drop_last else -(-rows // size)
