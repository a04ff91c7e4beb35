"""One step, up to its `backward`, on one GPU or on several. The replicas run in turn, so that each can be followed."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from nbguard import trial
from nbguard.integrations.data_parallel import data_parallel_on
from nbguard.integrations.modules import own_weights
from nbguard.integrations.simulated_data_parallel import SimulatedDataParallel
from nbguard.live.kinds import unwrapped
from nbguard.live.nested import Keys, map_tensors, tensors
from nbguard.trial.fake.gpu import capability_of
from nbguard.trial.randomness import HeldRandomness
from nbguard.trial.running import replace
from nbguard.trial.tensors import plain_tensors
from nbguard.watch.comparing.recording import OUTPUT_DEPTH, Lane, Operations
from nbguard.watch.comparing.state import Name, State, StateWatch
from nbguard.watch.comparing.steps import Step, has_gpus, with_tensors
from nbguard.watch.comparing.values import Value
from nbguard.watch.sizing.plain_loop import Loss

_MOST_GRADIENT_ENTRIES = 2**18  # kept of one weight
_LARGEST_INPUT = 2**22
_TF32_EPSILON = 2.0**-11


class Done(BaseException):
    """The step has come to its `backward`."""


@dataclass(frozen=True)
class Plan:
    gpus: int
    dim: int | None = None  # on which to cut, if not the wrapper's own
    averages: bool = False  # the GPUs' losses, for a loop that was written for one
    varies: bool = False  # see `HeldRandomness`
    without_noise: frozenset[str] = frozenset()  # modules that are told that they are not training
    in_shares: frozenset[str] = frozenset()  # modules that take each GPU's rows by themselves, even on one GPU
    shares: tuple[tuple[int, ...], ...] = ()  # those rows, in each call of the model
    bad_rounding: int = 0  # from 1 on, a way to put each layer's output off in its last bit
    traces: bool = False
    focus: str | None = None
    written: frozenset[Name] = frozenset()  # weights that `forward` changes, of which each replica needs its own
    as_in_threads: bool = False  # DataParallel's, which are told that autocast is on, but not to which type
    is_second_step: bool = False
    patch: tuple[str, dict[str, Any]] | None = None  # code to run first, and its variables


@dataclass(eq=False)
class Run:
    calls: list[list[Lane]] = field(default_factory=list)  # for each call of the model, a lane for each GPU
    loss: Value | None = None
    gradients: dict[str, Tensor] = field(default_factory=dict)
    gradient_norm: float = 0.0
    state: State = field(default_factory=dict)
    guess: Loss | None = None
    error: str | None = None
    is_out_of_memory: bool = False
    is_simulated: bool = True
    dim: int = 0  # on which the batch was cut
    autocast: torch.dtype | None = None  # around the replicas
    dtypes: set[torch.dtype] = field(default_factory=set)  # of the layers' outputs
    epsilon: float = 0.0  # of the coarsest type that the model computes in
    randomness: HeldRandomness = field(default_factory=HeldRandomness)


def run_step(model: nn.Module, step: Step, batch: Any, plan: Plan) -> Run:
    """Only for a trial."""
    if plan.patch:
        trial.execute(compile(plan.patch[0], "<patch>", "exec"), dict(plan.patch[1]))
    start_training(model)
    if plan.is_second_step:
        _Runner(model, step, plan).run_step(batch)
    return _Runner(model, step, plan).run_step(batch)


def start_training(model: nn.Module) -> None:
    """A model that is in training mode keeps any layers that the user has taken out of it."""
    if not unwrapped(model).training:
        model.train()


def fresh(batch: Any) -> Any:
    """A step may take a key out of its batch, or change a tensor in place."""
    return with_tensors(torch.clone, batch)


class Splitter:
    """Sends the step's calls of the model through DataParallel on so many GPUs, whether or not it has a wrapper."""

    def __init__(self, model: nn.Module, gpus: int, *, wraps: bool, averages: bool) -> None:
        self.model, self.gpus, self.averages = unwrapped(model), gpus, averages
        self.names = {id(layer): path for path, layer in self.model.named_modules()}
        self.wraps = (wraps or gpus == 1) and not any(isinstance(layer, nn.DataParallel) for layer in model.modules())
        self.is_simulated = not has_gpus(self.model, gpus)
        self._wrapper: nn.Module | None = None
        self._is_inside = False
        self._prepared: list[nn.Module] = []

    def call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """In place of `nn.Module.__call__`."""
        if self._is_inside:
            return call(module, *args, **kwargs)
        if module is self.model and self.wraps:
            module = self._wrapper = self._wrapper or SimulatedDataParallel(module, self.gpus)
        if not isinstance(module, nn.DataParallel) or id(module.module) not in self.names:
            return call(module, *args, **kwargs)
        if module not in self._prepared:
            self._prepared.append(module)
            self.prepare(module)
        self._is_inside = True
        try:
            output = call(module, *args, **kwargs)
        finally:
            self._is_inside = False
        return _changed(output, self._mean) if self.averages else output

    def _mean(self, _: Keys, output: Tensor) -> Tensor:
        is_one_for_each = output.dim() == 1 and len(output) <= self.gpus  # a small batch leaves some GPUs out
        return output.mean() if is_one_for_each and output.is_floating_point() else output

    def prepare(self, wrapper: "nn.DataParallel[Any]") -> None:
        """A wrapper of the user's keeps its own ways to scatter and gather, as far as it has the GPUs."""
        is_own = not isinstance(wrapper, SimulatedDataParallel)
        has_own_scatter = "scatter" in vars(wrapper) or type(wrapper).scatter is not nn.DataParallel.scatter
        if is_own and len(wrapper.device_ids) >= self.gpus and (self.gpus > 1 or has_own_scatter):
            wrapper.device_ids = wrapper.device_ids[: self.gpus]
            return
        dim, model = getattr(wrapper, "dim", 0), wrapper.module
        other: Any = SimulatedDataParallel(model, self.gpus, dim)
        device = other.src_device_obj
        if not self.is_simulated and self.gpus > 1:
            other = data_parallel_on(model, self.gpus, dim)

        def scatter(inputs: Any, kwargs: Any, device_ids: Any) -> Any:
            other.dim = wrapper.dim
            inputs, kwargs = map_tensors(lambda tensor: tensor.to(device), (inputs, kwargs))
            return other.scatter(inputs, kwargs, device_ids) if self.gpus > 1 else ((inputs,), (kwargs,))

        settings = ("dim", "device_ids", "output_device", "src_device_obj")
        vars(wrapper).update({name: getattr(other, name) for name in settings})
        vars(wrapper).update(scatter=scatter, replicate=other.replicate, gather=other.gather)
        if not is_own:
            vars(wrapper)["parallel_apply"] = lambda *given: nn.DataParallel.parallel_apply(wrapper, *given)


@contextlib.contextmanager
def until_backward(splitter: Splitter, backward: Callable[..., None]) -> Iterator[contextlib.ExitStack]:
    """`backward` gets the original, and ends the block by raising `Done`."""
    splitter.model.zero_grad(set_to_none=True)
    with contextlib.ExitStack() as undo, contextlib.suppress(Done), torch.enable_grad():
        replace(undo, nn.Module, "__call__", splitter.call)
        replace(undo, Tensor, "backward", backward)
        replace(undo, torch.amp.GradScaler, "scale", lambda _, scaler, outputs: outputs)
        yield undo


class _Runner(Splitter):
    def __init__(self, model: nn.Module, step: Step, plan: Plan) -> None:
        super().__init__(model, plan.gpus, wraps=step.wraps, averages=plan.averages)
        self.step = step
        self.plan, self.run = plan, Run(randomness=HeldRandomness(plan.varies), is_simulated=self.is_simulated)
        self._lane: Lane | None = None
        self._is_in_backward = False
        self._replica_names: dict[int, str] = {}

    def run_step(self, batch: Any) -> Run:
        run, state, guesses = self.run, StateWatch(self.model), trial.Notes[Loss]()
        try:
            with run.randomness.installed(self.model), until_backward(self, self._backward) as undo:
                replace(undo, nn.DataParallel, "parallel_apply", self._apply_in_turn)
                self.step.run(fresh(batch), self.gpus, guesses)
        except Exception as error:  # from the user's code
            first_line = str(error).strip().partition("\n")[0].removesuffix(".")
            run.error = f"{type(error).__name__}: {first_line}"
            run.is_out_of_memory = isinstance(error, torch.cuda.OutOfMemoryError)
        run.state, run.guess = state.changed(), next(iter(guesses), None)
        return run

    # The wrapper

    def prepare(self, wrapper: "nn.DataParallel[Any]") -> None:
        super().prepare(wrapper)
        self.run.dim = wrapper.dim = wrapper.dim if self.plan.dim is None else self.plan.dim

    def _apply_in_turn(self, apply: Callable[..., Any], wrapper: Any, replicas: Any, inputs: Any, keywords: Any) -> Any:
        if self._lane is not None or wrapper not in self._prepared:  # another model's, such as a teacher's
            return apply(wrapper, replicas, inputs, keywords)
        self.run.calls.append([])
        outputs = []
        self.run.autocast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
        for replica in replicas[1:] if self.is_simulated else ():
            self._copy_written(wrapper.module, replica)
        for replica, gpu, args, kwargs in zip(replicas, wrapper.device_ids, inputs, keywords, strict=False):
            with (
                contextlib.nullcontext() if self.is_simulated else torch.cuda.device(gpu),
                torch.autocast("cuda", torch.float16) if self.plan.as_in_threads else contextlib.nullcontext(),
            ):
                outputs.append(self._run_lane(wrapper.module, replica, args, kwargs))
        return outputs

    def _copy_written(self, root: nn.Module, replica: nn.Module) -> None:
        """To save memory, simulated replicas share their other weights with the original."""
        for path, layer in replica.named_modules(prefix=self.names[id(root)]) if self.plan.written else ():
            for name, weight in own_weights(layer).items():
                if (path, name) in self.plan.written:
                    setattr(layer, name, weight.clone())

    def call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_backward:  # checkpointing runs a layer again
            return call(module, *args, **kwargs)
        if self._lane is not None:
            return self._call_layer(self._lane, partial(call, module), module, args, kwargs)
        if self._is_inside and self.gpus == 1 and any(module is wrapper.module for wrapper in self._prepared):
            self.run.calls.append([])
            return self._run_lane(module, module, args, kwargs)
        return super().call(call, module, *args, **kwargs)

    # One GPU

    def _run_lane(self, root: nn.Module, replica: nn.Module, args: Any, kwargs: Any) -> Any:
        prefix, given = self.names[id(root)], _named_inputs(args, kwargs)
        self._replica_names = {id(layer): path for path, layer in replica.named_modules(prefix=prefix)}
        lane = Lane(next((one.shape[self.run.dim] for one in given.values() if one.dim() > self.run.dim), 0))
        with plain_tensors():
            small = {keys: one for keys, one in given.items() if not one.is_nested and one.numel() <= _LARGEST_INPUT}
            lane.inputs = {keys: one.detach().to("cpu", copy=True) for keys, one in small.items()}
        self.run.calls[-1].append(lane)
        self._lane, operations = lane, Operations(lane, self.plan.focus)
        try:
            with self.run.randomness.holding(), operations if self.plan.traces else contextlib.nullcontext():
                output = replica(*args, **kwargs)
        finally:
            self._lane = None
        for keys, tensor in tensors(output).items():
            lane.outputs[keys], lane.output_makers[keys] = Value.of(tensor, OUTPUT_DEPTH), operations.maker_of(tensor)
        return _changed(output, partial(_noting_slope, lane))

    def _call_layer(self, lane: Lane, call: Callable[..., Any], layer: nn.Module, args: Any, kwargs: Any) -> Any:
        path = self._replica_names.get(id(layer), self.names.get(id(layer)))
        if path is None:  # such as a loss that `forward` makes
            return call(*args, **kwargs)
        layer.training &= path not in self.plan.without_noise
        lane.note(path, "in", [args, kwargs])
        lane.running.append(path)
        if path in self.plan.in_shares and self.gpus == 1 and len(self.run.calls) <= len(self.plan.shares):
            output = _in_shares(call, args, kwargs, self.plan.shares[len(self.run.calls) - 1], self.run.dim)
        else:
            output = call(*args, **kwargs)
        epsilon = max(map(_epsilon, tensors(output).values()), default=0.0)
        self.run.epsilon = max(self.run.epsilon, epsilon)
        with plain_tensors():
            self.run.dtypes.update(tensor.dtype for tensor in tensors(output).values())
        if self.plan.bad_rounding and next(layer.children(), None) is None:
            output = map_tensors(partial(_badly_rounded, self.plan.bad_rounding), output)
        lane.note(path, "out", output)
        lane.running.pop()
        return output

    def _backward(self, backward: Callable[..., None], loss: Tensor, *args: Any, **kwargs: Any) -> None:
        run = self.run
        if self._is_in_backward:  # each mode passes the call on
            return backward(loss, *args, **kwargs)
        self._is_in_backward = True
        try:
            with run.randomness.holding():
                backward(loss, *args, **kwargs)
        finally:
            self._is_in_backward = False
        gradients = {name: weight.grad for name, weight in self.model.named_parameters() if weight.grad is not None}
        if not gradients:  # another model's loss, as in a GAN
            return None
        run.loss = Value.of(loss.detach().mean(), 0)
        with plain_tensors():
            for name, gradient in gradients.items():
                flat = (gradient.to_dense() if gradient.is_sparse else gradient).detach().flatten()
                flat = flat.abs() if flat.is_complex() else flat
                run.gradient_norm = (run.gradient_norm**2 + float(flat.float().norm()) ** 2) ** 0.5
                run.gradients[name] = flat[:: (len(flat) // _MOST_GRADIENT_ENTRIES) | 1].to("cpu", copy=True)
        raise Done


def _named_inputs(args: Any, kwargs: Any) -> dict[Keys, Tensor]:
    """By position or keyword, as they were passed."""
    given = {
        key: dict(value) if isinstance(value, Mapping) else value for key, value in (*enumerate(args), *kwargs.items())
    }
    return tensors(given)


def _changed(output: Any, change: Callable[[Keys, Tensor], Tensor]) -> Any:
    """A model's output, with other tensors at its top level."""
    if isinstance(output, Tensor):
        return change((), output)
    if isinstance(output, dict):
        for key, item in list(output.items()):
            if isinstance(item, Tensor):
                output[key] = change((key,), item)
    elif isinstance(output, tuple | list):
        named = zip(getattr(output, "_fields", range(len(output))), output, strict=True)
        items = [change((key,), item) if isinstance(item, Tensor) else item for key, item in named]
        return output._make(items) if hasattr(output, "_make") else type(output)(items)
    return output


def _noting_slope(lane: Lane, keys: Keys, output: Tensor) -> Tensor:
    """A copy, whose gradient comes only from the code outside the model."""
    if lane.outputs[keys].number is None or not output.requires_grad:
        return output
    output = output.clone()
    output.register_hook(lambda gradient: lane.slopes.update({keys: Value.of(gradient, 0).number or 0.0}))
    return output


def _in_shares(call: Callable[..., Any], args: Any, kwargs: Any, rows: Sequence[int], dim: int) -> Tensor:
    def share(index: int, tensor: Tensor) -> Tensor:
        if tensor.dim() <= dim or tensor.shape[dim] % sum(rows):
            return tensor
        return cast(
            Tensor, tensor.split([count * tensor.shape[dim] // sum(rows) for count in rows], dim)[index].clone()
        )

    shares = (map_tensors(partial(share, index), (tuple(args), kwargs)) for index in range(len(rows)))
    return torch.cat([call(*given, **named) for given, named in shares], dim)


def _epsilon(tensor: Tensor) -> float:
    with plain_tensors():
        if not tensor.is_floating_point():
            return 0.0
        may_be_tf32 = tensor.dtype is torch.float32 and tensor.is_cuda and (capability_of(0) or (0, 0)) >= (8, 0)
        return _TF32_EPSILON if may_be_tf32 else torch.finfo(tensor.dtype).eps


def _badly_rounded(way: int, tensor: Tensor) -> Tensor:
    if not (epsilon := _epsilon(tensor)) or tensor.is_nested or tensor.is_sparse:
        return tensor
    wide = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32)).nan_to_num(0, 0, 0)
    error: Tensor = (
        wide * (epsilon if epsilon > 1e-4 else 4 * epsilon) * torch.sin(wide.clamp(-1e4, 1e4) * 12345.678 + 2 * way)
    )
    return tensor + error.to(tensor.dtype)
