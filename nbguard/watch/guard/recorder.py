"""Keep the record of a run. Most steps only add to counters: whatever costs more is done ever more rarely."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from nbguard.integrations.training_hooks import FIRST_SCHEDULER_STEP
from nbguard.live.kinds import unwrapped
from nbguard.live.saved_stack import Moment
from nbguard.scene.observed import ModelCall
from nbguard.scene.record import Action, Calls, ModelRecord, OptimizerRecord, Pass, Record, SchedulerRecord, Weak, When
from nbguard.watch.function_wrappers import Function, FunctionWrappers
from nbguard.watch.guard.gradients import CarriedGradients
from nbguard.watch.guard.weights import checksum, is_readable, note_gradients, read_weights

MOST = 32  # models, optimizers, schedulers, kinds of call in a pass, and passes at each end of the run
EARLY_PASSES = 8  # the rules are asked after each of these, and then after 16, 32 and so on

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


@dataclass(slots=True)
class _Followed:
    record: OptimizerRecord
    next_look: int = 1  # the step at which its learning rates are next noted
    without_gradient: set[int] = field(default_factory=set)


class Recorder:
    """`aside` pauses the guard's wrappers. A method that returns a moment says that the rules are due to be asked."""

    def __init__(self, record: Record, aside: Callable[[], AbstractContextManager[None]]) -> None:
        self.record, self._aside = record, aside
        self._pass = Pass(None, _nothing, 1, None)
        record.passes.append(self._pass)
        self.carried = CarriedGradients()
        self._iterator: Weak = _nothing
        self._open_passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._passes_in_training = 0
        self._before_backward: dict[int, Calls] = {}  # each model's latest call with gradients
        self._optimizers: weakref.WeakKeyDictionary[Any, _Followed] = weakref.WeakKeyDictionary()
        self._optimizer: Weak = _nothing
        self._followed: _Followed | None = None
        self._is_in_scheduler = False

    def install(self, wrappers: FunctionWrappers, first_step: FunctionWrappers) -> None:
        wrappers.wrap(lr_scheduler.LRScheduler, FIRST_SCHEDULER_STEP, partial(self._scheduler_step, False))
        for kind in list(vars(lr_scheduler).values()):
            if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler) and "step" in vars(kind):
                wrappers.wrap(kind, "step", partial(self._scheduler_step, True))
        first_step.wrap(torch.amp.GradScaler, "unscale_", partial(self._noting, "unscale"))
        for owner in (nn.utils, nn.utils.clip_grad):
            for name in ("clip_grad_norm_", "clip_grad_value_"):
                first_step.wrap(owner, name, partial(self._noting, "clip"))

    # Passes and model calls

    def end_pass(self) -> When | None:
        self._passes_in_training += bool(self.record.steps or self.record.order)
        count = self._passes_in_training
        return "next pass" if 0 < count <= EARLY_PASSES or _is_power(count, 2) else None

    def begin_pass(self, iterator: Any, loader: int, dataset: Any, *, shuffled_rows: int = 0) -> None:
        current = self._to_repeat(loader, dataset) or self._new_pass(loader, dataset)
        current.times, current.shuffled_rows = current.times + 1, shuffled_rows
        self._open_passes[iterator], self._iterator = current, _nothing

    def _to_repeat(self, loader: int, dataset: Any) -> Pass | None:
        """With `next(iter(loader))`, every step is a pass. An entry for each would slow a short step by a fifth."""
        for one in self.record.passes[MOST:][-2:]:
            if one.loader == loader and one.batches <= one.times and one.dataset is dataset:
                return one
        return None

    def _new_pass(self, loader: int, dataset: Any) -> Pass:
        passes, is_weak = self.record.passes, hasattr(type(dataset), "__weakref__")
        if passes[0].loader is None and not (passes[0].calls or passes[0].steps):
            del passes[0]
        passes.append(Pass(loader, weakref.ref(dataset) if is_weak else _nothing, self.record.steps + 1, Moment.now()))
        if len(passes) > 2 * MOST:
            del passes[MOST]
        return passes[-1]

    def fetching(self, iterator: Any) -> Pass:
        """Told before the fetch, which may find nothing: Accelerate reads one batch ahead of the one that it gives."""
        if iterator is not self._iterator():
            if iterator not in self._open_passes:  # it began before the guard did
                self.begin_pass(iterator, id(iterator), None)
            self._pass, self._iterator = self._open_passes[iterator], weakref.ref(iterator)
        self._before_backward.clear()
        return self._pass

    def called(self, call: ModelCall) -> None:
        model, with_gradients = call.model, call.with_gradients
        if isinstance(model, _WRAPPERS):
            model = unwrapped(model)
        for calls in self._pass.calls:
            if calls.model is model and calls.is_training == model.training and calls.with_gradients == with_gradients:
                calls.count += 1
                if with_gradients:
                    self._before_backward[id(model)] = calls
                return
        if len(self._pass.calls) < MOST and next(model.parameters(), None) is not None:
            with self._aside():
                self._first_call(model, with_gradients)
                self.called(call)

    def _first_call(self, model: nn.Module, with_gradients: bool) -> None:
        reference, models = weakref.ref(model), self.record.models
        if len(models) < MOST and not any(known.model is model for known in models):
            models.append(ModelRecord(reference, self.record.steps + 1))
        modes = [bool(layer.training) for layer in model.modules() if _has_modes(layer)]
        weight = next(filter(is_readable, reversed(list(model.parameters()))), None)
        bits = None if weight is None else checksum(weight).to("cpu", non_blocking=True)
        self._pass.calls.append(
            Calls(reference, model.training, with_gradients, Moment.now(), modes.count(True), modes.count(False), bits)
        )

    def backward(self) -> None:
        for calls in self._before_backward.values():
            calls.backward_passes += 1
        self._before_backward.clear()

    # The order within the first step

    def note(self, action: Action) -> None:
        order = self.record.order
        if len(order) < MOST and not (order and order[-1][0] == action):
            order.append((action, Moment.now()))

    def _noting(self, action: Action, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        self.note(action)
        return function(*args, **kwargs)

    # Optimizers and schedulers

    def before_step(self, optimizer: Any) -> When | None:
        """The gradients are final, and will be applied. With a closure, this can come several times in a step."""
        if optimizer is not self._optimizer():
            self._turn_to(optimizer)
        if (followed := self._followed) is None:
            return None
        known, when = followed.record, None
        step = known.steps + 1
        if followed.without_gradient:
            note_gradients(known, optimizer, followed.without_gradient)
        if step >= followed.next_look:
            when = self._look(followed, optimizer, step)
        if self.carried.is_following and not known.old_gradients_at and self.carried.are_carried(optimizer):
            known.old_gradients_at, when = step, "later step"
        return when

    def _turn_to(self, optimizer: Any) -> None:
        self._optimizer, self.carried.is_following = weakref.ref(optimizer), True
        if optimizer not in self._optimizers and len(self.record.optimizers) < MOST:
            self.record.optimizers.append(OptimizerRecord(self._optimizer, self.record.steps + 1, Moment.now()))
            self._optimizers[optimizer] = _Followed(self.record.optimizers[-1])
        self._followed = self._optimizers.get(optimizer)

    def _look(self, followed: _Followed, optimizer: Any, step: int) -> When | None:
        """At eight steps between each power of two and the next: 1 to 16, 18, 20 and so on."""
        known, followed.next_look = followed.record, step + 2 ** max(step.bit_length() - 4, 0)
        with self._aside():
            known.learning_rates.append((step, tuple(_number(group.get("lr")) for group in optimizer.param_groups)))
            if _is_power(step, 2):
                read_weights(known, optimizer)
                known.weights_read_at = step
                followed.without_gradient = {key for key, weight in known.weights.items() if not weight.had_gradient}
        if step == 1:
            return "new optimizer" if len(self.record.optimizers) > 1 else None
        return "later step" if step == 2 or _is_power(step, 8) else None

    def after_step(self, optimizer: Any, steps_of_run: int, is_skipped: bool) -> None:
        record = self.record
        self._pass.steps += steps_of_run - record.steps
        record.steps = steps_of_run
        if is_skipped:
            return
        record.skipped_in_a_row = 0
        if optimizer is not self._optimizer():  # several have stepped within one backward pass
            self._turn_to(optimizer)
        if self._followed is not None:
            self._followed.record.steps += 1
        if self.carried.is_following:
            self.carried.after_step(optimizer)

    def skipped(self) -> When | None:
        record = self.record
        record.skipped_steps += 1
        record.skipped_in_a_row += 1
        is_due = record.skipped_in_a_row >= 4 and _is_power(record.skipped_in_a_row, 2)  # a few are routine
        return "skipped step" if is_due else None

    def _scheduler_step(self, counts: bool, step: Function, scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A scheduler takes a step when it is made, and passes its steps on to its parts. Neither counts."""
        if self._is_in_scheduler:
            return step(scheduler, *args, **kwargs)
        seen = self.record.seen_schedulers
        known = next((one for one in seen if one.scheduler is scheduler), None)
        if known is None and len(seen) < MOST:
            seen.append(known := SchedulerRecord.unstepped(weakref.ref(scheduler)))
        if known is not None and counts:
            known.steps, known.stack = (known.steps or 0) + 1, known.stack or Moment.now()
        self._is_in_scheduler = True
        try:
            return step(scheduler, *args, **kwargs)
        finally:
            self._is_in_scheduler = False


def _nothing() -> None:
    return None


def _is_power(number: int, base: int) -> bool:
    """`base` is itself a power of two."""
    return number.bit_count() == 1 and (number.bit_length() - 1) % (base.bit_length() - 1) == 0


def _has_modes(layer: nn.Module) -> bool:
    return layer.p > 0 if isinstance(layer, _DROPOUTS) else vars(layer).get("track_running_stats") is True


def _number(rate: Any) -> float | None:
    """None where the optimizer sets its own rate, or keeps it on a GPU."""
    is_known = rate.is_cpu and rate.numel() == 1 if isinstance(rate, Tensor) else hasattr(rate, "__float__")
    return float(rate) if is_known else None
