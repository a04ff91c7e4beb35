"""The record of a guarded run, which silent rules query. It keeps none of the user's objects alive.

Steps are counted from 1, and a `first_step` is the run's step that was under way when something was first seen.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from nbguard.live.saved_stack import Moment
from nbguard.scene.observed import Observed

# What a rule's `WHEN` can name. docs/development.md says when each comes.
When = Literal[
    "failure",
    "first step",
    "later step",
    "new optimizer",
    "skipped step",
    "not finite",
    "next pass",
    "cell end",
    "prediction end",
]
Action = Literal["scale", "backward", "unscale", "clip"]
Weak = Callable[[], Any]  # gives None once the object is gone


@dataclass(eq=False, slots=True)
class Calls:
    """The calls of one model, in one mode, during one pass. The layers and the checksum are as the first found them."""

    _model: Weak
    is_training: bool
    with_gradients: bool
    stack: Moment
    layers_in_train_mode: int  # of those that have a mode: active dropout, and norms with running statistics
    layers_in_eval_mode: int
    _checksum: Tensor | None
    count: int = 0
    backward_passes: int = 0  # how many of the calls were followed by one

    @property
    def model(self) -> nn.Module | None:
        model: nn.Module | None = self._model()
        return model

    @property
    def checksum(self) -> int | None:
        """Of the model's last trainable weight. It is equal in two passes if nothing changed that in between."""
        return None if self._checksum is None else int(self._checksum)


@dataclass(eq=False, slots=True)
class Pass:
    """One pass over a DataLoader. Calls and steps belong to the pass that gave the latest batch."""

    loader: int | None  # equal for loaders of one kind, size and order; None for what came before any loader
    _dataset: Weak
    first_step: int
    stack: Moment | None
    times: int = 0  # over 1 only late in a run, where passes of a single batch share an entry
    batches: int = 0
    steps: int = 0
    calls: list[Calls] = field(default_factory=list)
    shuffled_rows: int = 0  # how many rows it has, if each comes once in a random order, as with `shuffle=True`

    @property
    def dataset(self) -> Any:
        return self._dataset()


@dataclass(eq=False, slots=True)
class ModelRecord:
    _model: Weak
    first_step: int

    @property
    def model(self) -> nn.Module | None:
        model: nn.Module | None = self._model()
        return model


@dataclass(eq=False, slots=True)
class WeightRecord:
    checksum: int  # before its first step
    had_gradient: bool = False  # at any step
    had_nonzero_gradient: bool = False  # at a step at which the weights were read
    has_moved: bool = False  # by the last such step


@dataclass(eq=False, slots=True)
class OptimizerRecord:
    _optimizer: Weak
    first_step: int
    stack: Moment  # of its first `step()`
    steps: int = 0  # that it has applied in this run. The numbers below count these, and not the run's.
    learning_rates: list[tuple[int, tuple[float | None, ...]]] = field(default_factory=list)  # a step, and each group's
    weights_read_at: int = 0
    old_gradients_at: int | None = None  # the first step that applied the previous one's gradients again
    weights: dict[int, WeightRecord] = field(default_factory=dict)  # by id: `swap_tensors` forbids weak references

    @property
    def optimizer(self) -> Any:
        return self._optimizer()

    def weight(self, parameter: Tensor) -> WeightRecord | None:
        """None for one that is frozen, is not this optimizer's, or cannot be read, as a sharded one."""
        return self.weights.get(id(parameter))


@dataclass(eq=False, slots=True)
class SchedulerRecord:
    _scheduler: Weak
    steps: int | None  # in this run; None if its class has a `step` of its own, which the guard does not see
    stack: Moment | None = None  # of its first `step()`

    @classmethod
    def unstepped(cls, scheduler: Weak) -> "SchedulerRecord":
        is_torchs = getattr(type(scheduler()).step, "__module__", None) == "torch.optim.lr_scheduler"
        return cls(scheduler, 0 if is_torchs else None)

    @property
    def scheduler(self) -> Any:
        return self._scheduler()


@dataclass(eq=False, slots=True)
class Record:
    """What a guarded run has done so far. It is empty where there is no guard."""

    step: Observed = field(default_factory=lambda: Observed(0))  # the one under way, at the moments of a step
    steps: int = 0
    skipped_steps: int = 0  # by a GradScaler
    skipped_in_a_row: int = 0
    order: list[tuple[Action, Moment]] = field(default_factory=list)  # in the first step, with no repeats in a row
    passes: list[Pass] = field(default_factory=list)  # the first and the latest of a long run
    models: list[ModelRecord] = field(default_factory=list)
    optimizers: list[OptimizerRecord] = field(default_factory=list)
    seen_schedulers: list[SchedulerRecord] = field(default_factory=list)  # `scene.schedulers` has the idle ones too
    reported: set[str] = field(default_factory=set)  # the rules that have warned of this run

    def of_optimizer(self, optimizer: Any) -> OptimizerRecord | None:
        """Also for Accelerate's and Lightning's wrappers around it. None if it has not come to a step."""
        groups = getattr(optimizer, "param_groups", ())
        return next((one for one in self.optimizers if getattr(one.optimizer, "param_groups", None) is groups), None)

    def schedulers(self, live: list[Any]) -> list[SchedulerRecord]:
        """Those seen and these, without any that is gone or is a part of another, as of a `SequentialLR`."""
        found = {id(one): SchedulerRecord.unstepped(weakref.ref(one)) for one in live}
        found |= {id(one.scheduler): one for one in self.seen_schedulers if one.scheduler is not None}
        held = [value for one in found.values() for value in vars(one.scheduler).values()]
        parts = {id(part) for value in held for part in (value if type(value) in (list, tuple) else [value])}
        return [one for identity, one in found.items() if identity not in parts]
