"""An out-of-memory error: what held the GPU, what the step needs, and so which cause it has."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch

from nbguard.report import Finding, Patch
from nbguard.report.figures import Memory
from nbguard.report.sizes import in_units
from nbguard.report.wording import code, listed
from nbguard.rules.memory._census import Census, other_errors, tensors_held_by
from nbguard.rules.memory._collectors import Collector, collectors
from nbguard.rules.memory._footprint import Footprint, measure
from nbguard.scene.autograd_graphs import has_graph, leaves_behind, trained_by
from nbguard.scene.kinds import is_optimizer
from nbguard.scene.layer_calls import layer_calls
from nbguard.scene.nested import tensors
from nbguard.scene.scene import Scene
from nbguard.scene.step_code import LOOPS, evaluation_statement, statements_around, writes
from nbguard.scene.step_replay import Step
from nbguard.scene.tracing import Use

Cause = Literal["evaluation", "collected", "leftovers", "batch", "row", "model"]

WEIGHTS, GRADIENTS, STATE, ACTIVATIONS = "weights", "gradients", "optimizer state", "activations"
TRACEBACK = "an earlier traceback"
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_SIZE = r"([\d.]+) (bytes|KiB|MiB|GiB)"
_USABLE_SHARE = 0.85  # the rest is left to fragmentation, workspaces and longer batches
_SMALL_SHARE = 0.15  # a holder below this share of the GPU is not the cause


@dataclass(eq=False)
class Shortage:
    scene: Scene
    gpu: int
    requested: int
    allocated: int
    capacity: int  # what torch could have had: other processes may hold the rest
    held: dict[str, int] = field(default_factory=dict)  # by kind of holder
    variables: dict[str, int] = field(default_factory=dict)
    collectors: list[Collector] = field(default_factory=list)

    @classmethod
    def find(cls, scene: Scene) -> "Shortage | None":
        def said(pattern: str) -> int:
            match = re.search(pattern.replace("SIZE", _SIZE), scene.message)
            return round(float(match[1]) * _UNITS[match[2]]) if match else 0

        gpu = re.search(r"CUDA out of memory.*?GPU (\d+)", scene.message, re.DOTALL)
        if gpu is None or not isinstance(scene.error, RuntimeError) or not torch.cuda.is_initialized():
            return None
        allocated = said("SIZE (?:is allocated by PyTorch|already allocated)")
        capacity = allocated + said("SIZE (?:is )?free") + said("SIZE is reserved by PyTorch but")
        capacity = min(capacity, said("SIZE allowed") or capacity)
        shortage = cls(scene, int(gpu[1]), said("allocate SIZE"), allocated, capacity)
        shortage._count()
        return shortage

    def _count(self) -> None:
        scene, census, held = self.scene, Census(self.gpu), self.held
        held[WEIGHTS] = census.of_tensors(t for model in scene.models for t in (*model.parameters(), *model.buffers()))
        held[GRADIENTS] = census.of_tensors(weight.grad for weight in self.weights if weight.grad is not None)
        held[STATE] = sum(census.of(dict(optimizer.state)) for optimizer in self.optimizers)
        self.collectors = collectors(scene)
        collected = {id(collector.value) for collector in self.collectors}
        named = {name: value for name, value in self._variables().items() if id(value) not in collected}
        passing = self._step_variables()
        lasting = {name: value for name, value in named.items() if name not in passing}
        # Data that lives on the GPU comes first, since a batch may be a view of it.
        self.variables = {name: census.of(value) for name, value in lasting.items()}
        inner = [value for frame in scene.frames if frame.function != "<module>" for value in frame.locals.values()]
        step = [value for value in (*inner, *map(named.get, passing)) if id(value) not in collected]
        held[ACTIVATIONS] = sum(census.of(list(tensors(value).values())) for value in step)
        for collector in self.collectors:
            found = list(tensors_held_by(collector.value))
            collector.tensors, collector.graphs = census.of_tensors(found), census.of_graphs(found)
        held[TRACEBACK] = sum(map(census.of, other_errors(scene.error)))
        counted = sum(held.values()) + sum(self.variables.values()) + self.collected
        held[ACTIVATIONS] += max(self.allocated - counted, 0)  # temporaries, which the error has freed

    def _variables(self) -> dict[str, Any]:
        namespace = self.scene.notebook.namespace
        public = {name: value for name, value in namespace.items() if name[0] != "_" and name not in ("In", "Out")}
        return {**public, **dict(self.scene.mentioned), "Out": namespace.get("Out")}

    def _step_variables(self) -> set[str]:
        """Those that each step, or each call, makes anew."""
        names: set[str] = set()
        inside = {call.forward for call in self.scene.shared(layer_calls)}
        for frame in self.scene.user_frames:
            around = statements_around(frame.site) if frame.site else []
            loop = next((site for site in around if isinstance(site.node, LOOPS)), None)
            names |= (writes(loop) if loop else set()) | (set(frame.locals) if frame in inside else set())
        return names | (self.step.computed if self.step else set())

    # The step

    @cached_property
    def step(self) -> Step | None:
        return self.scene.shared(Step.find)

    @cached_property
    def evaluation(self) -> Use | None:
        return evaluation_statement(self.scene) if self.step and not self.step.backward else None

    @cached_property
    def is_evaluating(self) -> bool:
        run = self.scene.trainer_run
        in_lightning = any(frame.is_in("loops/evaluation_loop.py") for frame in self.scene.frames)
        return run.is_evaluating if run else in_lightning or self.evaluation is not None

    @cached_property
    def footprint(self) -> Footprint | None:
        return measure(self.step, grad=not self.is_evaluating) if self.step else None

    @cached_property
    def rows(self) -> int:
        batch = list(tensors(self.step.batch).values()) if self.step else []
        given = [call.input for call in self.scene.shared(layer_calls) if call.input is not None]
        if self.footprint and not batch:
            return self.footprint.rows
        known = [len(tensor) for tensor in (*batch, *given) if tensor.dim()]
        return known[0] if known else (self.scene.feed and self.scene.feed.batch_size) or 0

    @cached_property
    def weights(self) -> list[torch.Tensor]:
        return list({id(weight): weight for model in self.scene.models for weight in model.parameters()}.values())

    @cached_property
    def optimizers(self) -> list[Any]:
        running = [value for frame in self.scene.frames for value in frame.locals.values() if is_optimizer(value)]
        own = [getattr(self.scene.trainer_run.trainer, "optimizer", None)] if self.scene.trainer_run else []
        in_play = [path.value for path in self.scene.in_play.values() if is_optimizer(path.value)]
        return [optimizer for optimizer in (*in_play, *own, *running) if optimizer is not None]

    @property
    def collected(self) -> int:
        return sum(collector.tensors + collector.graphs for collector in self.collectors)

    @cached_property
    def unused(self) -> dict[str, int]:
        """The variables on the GPU that the failed cell never mentions."""
        used = {name for name, _ in self.scene.mentioned}
        return {name: size for name, size in self.variables.items() if size and name not in used}

    @cached_property
    def stepped(self) -> list[torch.Tensor]:
        """The weights that an optimizer updates; if none is known to, all that could learn."""
        learning = [] if self.is_evaluating else [weight for weight in self.weights if weight.requires_grad]
        in_optimizers = set[int]().union(*map(trained_by, self.optimizers))
        return [weight for weight in learning if id(weight) in in_optimizers] or learning

    @cached_property
    def with_gradients(self) -> list[torch.Tensor]:
        """A weight that no optimizer has may get a gradient all the same. A teacher's under `no_grad` does not."""
        if self.is_evaluating:
            return []
        reached = set(map(id, self.stepped))
        if self.footprint:
            replay = self.footprint.replay
            leaves = leaves_behind(replay.value)
            reached |= {id(weight) for weight in self.weights if id(replay.doubles.of(weight)) in leaves}
        else:
            models = [set(map(id, model.parameters())) for model in self.scene.models]
            reached = reached.union(*(weights for weights in models if weights & reached))
        return [weight for weight in self.weights if weight.requires_grad and id(weight) in reached]

    @cached_property
    def fixed(self) -> int:
        """What the model takes once it has made a step, whatever the batch."""
        copies = max(map(_state_copies, self.optimizers), default=2)
        weights, gradients, stepped = (sum(map(_bytes, of)) for of in (self.weights, self.with_gradients, self.stepped))
        expected = {WEIGHTS: weights, GRADIENTS: gradients, STATE: copies * stepped}
        return sum(max(self.held[kind], size) for kind, size in expected.items())

    def room(self, freed: int = 0) -> int:
        """What is left for activations, once the tracebacks and `freed` bytes of variables are gone."""
        largest = max(map(_bytes, self.with_gradients), default=0)
        return self.capacity - self.fixed - largest - sum(self.variables.values()) + freed

    def need(self, rows: int) -> int:
        """The activations of a batch on this GPU; with no measure of them, several times what did not fit."""
        if self.footprint is None:
            whole = 4 * (self.held[ACTIVATIONS] + self.requested)
        else:
            whole = self.footprint.peak + self.footprint.largest if self.is_evaluating else self.footprint.with_backward
            whole = whole // self.gpus + (self.footprint.largest if self.gpus > 1 else 0)
        return whole * rows // max(self.rows, 1)

    @cached_property
    def gpus(self) -> int:
        wrappers = self.scene.live(lambda thing: isinstance(thing, torch.nn.DataParallel))
        if self.scene.trainer_run:
            return max(int(self.scene.trainer_run.trainer.args.n_gpu), 1)
        return max((len(found.device_ids) for found in wrappers if id(found) in self.scene.in_play), default=1)

    def fitting_rows(self, batch: int, *, must_divide: bool, freed: int = 0) -> int | None:
        """The largest part of a batch, half at most, that fits with room to spare."""
        sizes = (size for size in range(batch // 2, 0, -1) if not must_divide or batch % size == 0)
        fitting = [size for size in sizes if self.need(size * self.rows // batch) <= _USABLE_SHARE * self.room(freed)]
        return next(
            (size for size in fitting if batch % size == 0 and 2 * size > fitting[0]), next(iter(fitting), None)
        )

    # The verdict

    @cached_property
    def cause(self) -> Cause:
        leftovers = self.held[TRACEBACK] + sum(self.unused.values())
        if self.evaluation is not None and self._records_graph():
            return "evaluation"
        if self.collected > _SMALL_SHARE * self.capacity:
            return "collected"
        least = self.footprint.peak // self.gpus if self.footprint else self.held[ACTIVATIONS] + self.requested
        if leftovers > _SMALL_SHARE * self.capacity and least <= self.room(sum(self.unused.values())):
            return "leftovers"
        if self.rows > 1 and self.fitting_rows(self.rows, must_divide=False):
            return "batch"
        return "row" if self._one_row_overflows() else "model"

    def _one_row_overflows(self) -> bool:
        """Whether most of the GPU is left for activations, and is still too little for those of one row."""
        is_known = self.step is not None and bool(self.weights) and (self.footprint is not None or self.rows == 1)
        return is_known and 2 * self.room() > self.capacity and self.need(1) > _USABLE_SHARE * self.room()

    def _records_graph(self) -> bool:
        values = (value for frame in self.scene.frames for value in frame.locals.values())
        switched_off = any(frame.is_in("torch/utils/_contextlib.py") for frame in self.scene.frames) or any(
            part.calls("no_grad", "inference_mode", "set_grad_enabled")
            for frame in self.scene.user_frames
            for block in (statements_around(frame.site) if frame.site else ())
            for part in (block.at(item.context_expr) for item in getattr(block.node, "items", ()))
        )
        is_trainable = any(weight.requires_grad for weight in self.weights)
        return not switched_off and torch.is_grad_enabled() and (is_trainable or any(map(has_graph, values)))

    @cached_property
    def holders(self) -> dict[str, int]:
        """Largest first, with the small variables together."""
        named = {**self.variables}
        for collector in self.collectors:
            named[collector.name] = named.get(collector.name, 0) + collector.tensors + collector.graphs
        ranked = sorted(named.items(), key=lambda item: -item[1])
        shown = [(name, size) for name, size in ranked[:3] if size * 100 > self.capacity]
        parts = {**self.held, **dict(shown), "other variables": sum(size for _, size in ranked[len(shown) :])}
        return {name: size for name, size in sorted(parts.items(), key=lambda item: -item[1]) if size}

    def finding(self, title: str, cause: str, faulty: list[str], patches: tuple[Patch, ...], advice: str) -> Finding:
        own = {*self.variables, *(collector.name for collector in self.collectors)}
        named = [(code(name) if name in own else name, size) for name, size in self.holders.items()]
        largest = listed(f"{name} {in_units(size)}" for name, size in named[:3])
        held = f" Most is held by: {largest}." if largest else ""
        return Finding(
            title=f"out of memory: {title}",
            cause=f"{cause} cuda:{self.gpu} had {in_units(self.allocated)} of {in_units(self.capacity)} in use, and "
            f"{in_units(self.requested)} more was asked for.{held}",
            facts={"batch_size": self.rows, "capacity": self.capacity, "bytes": self.holders},
            patches=patches,
            advice=None if patches else advice,
            figure=Memory(
                f"cuda:{self.gpu}",
                self.capacity,
                self.requested,
                tuple((name, size, name in faulty) for name, size in self.holders.items()),
            ),
        )


def _bytes(weight: torch.Tensor) -> int:
    return weight.numel() * weight.element_size()


def _state_copies(optimizer: Any) -> int:
    """How many tensors like each weight an optimizer keeps."""
    group = optimizer.param_groups[0]
    return 2 if "betas" in group else int(bool(group.get("momentum", 1)))
