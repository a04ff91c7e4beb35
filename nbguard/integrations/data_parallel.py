"""One call of a DataParallel wrapper: what each replica was given, and what it returned."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nbguard import trial
from nbguard.integrations.internals import Attributes, Function
from nbguard.integrations.modules import calls_in
from nbguard.integrations.simulated_data_parallel import SimulatedDataParallel
from nbguard.live.frames import Frame
from nbguard.live.nested import Keys, map_tensors, tensors
from nbguard.trial.forward_pass import forward_only

_FORWARD = Function("torch/nn/parallel/data_parallel.py", "forward", "inputs kwargs module_kwargs outputs")
_APPLY = Function("torch/nn/parallel/parallel_apply.py", "parallel_apply", "i grad_enabled")
_WORKER = Function("torch/nn/parallel/parallel_apply.py", "_worker", "i")
_RERAISE = Function("torch/_utils.py", "reraise")
_WRAPPED_ERROR = Attributes("torch/_utils.py", "ExceptionWrapper where exc_msg")

Stage = Literal["scatter", "replica", "gather", "later"]


class Wrapped:
    wrapper: "nn.DataParallel[Any]"

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self.wrapper.module
        return model

    @property
    def gpus(self) -> int:
        return len(self.wrapper.device_ids)


@dataclass(eq=False)
class ReplicaCall(Wrapped):
    wrapper: "nn.DataParallel[Any]"
    args: Sequence[tuple[Any, ...]]
    kwargs: Sequence[dict[str, Any]]
    outputs: Sequence[Any] | None  # None if a replica failed
    failed_in_gather: bool = False

    @classmethod
    def in_progress(cls, frames: Sequence[Frame]) -> "ReplicaCall | None":
        """The outermost call that had scattered its inputs when it failed."""
        for index, frame in enumerate(frames):
            if _FORWARD.runs_in(frame) and "module_kwargs" in frame.locals:
                found = frame.locals
                gathering = any(inner.function == "gather" for inner in frames[index + 1 : index + 2])
                return cls(frame.owner, found["inputs"], found["module_kwargs"], found.get("outputs"), gathering)
        return None

    @property
    def devices(self) -> list[str]:
        """The devices of the replicas that took part."""
        return [f"cuda:{index}" for index in self.wrapper.device_ids[: len(self.args)]]

    @cached_property
    def inputs(self) -> list[dict[Keys, Tensor]]:
        """Each replica's tensor arguments, under the names that `forward` gives them."""
        parameters = inspect.signature(self.model.forward).parameters.values()
        names: list[Any] = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return [
            tensors({**dict(zip([*names, *range(len(args))], args, strict=False)), **kwargs})
            for args, kwargs in zip(self.args, self.kwargs, strict=True)
        ]

    @cached_property
    def rows(self) -> tuple[int, ...]:
        """How many rows of the batch each replica got, going by its first tensor."""
        first = (next((t for t in given.values() if t.dim() > self.wrapper.dim), None) for given in self.inputs)
        return tuple(0 if tensor is None else tensor.shape[self.wrapper.dim] for tensor in first)

    @cached_property
    def output_shapes(self) -> dict[Keys, list[tuple[int, ...]]]:
        """The shapes, by replica, of each tensor that all replicas returned."""
        returned = [tensors(output) for output in self.outputs or ()]
        shared = [keys for keys in returned[0] if all(keys in other for other in returned)] if returned else []
        return {keys: [tuple(found[keys].shape) for found in returned] for keys in shared}

    def sample(self, rows: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments for a batch of any size, made of the first replica's rows."""
        have, dim = self.rows[0], self.wrapper.dim

        def resize(tensor: Tensor) -> Tensor:
            if tensor.dim() <= dim or tensor.shape[dim] != have:
                return tensor
            return tensor.detach()[(slice(None),) * dim + ([row % have for row in range(rows)],)]

        return map_tensors(resize, tuple(self.args[0])), map_tensors(resize, dict(self.kwargs[0]))

    @property
    def can_be_resized(self) -> bool:
        """Whether `sample` gives every tensor the rows that it is asked for."""
        rows, dim = self.rows[0] + 1, self.wrapper.dim
        return all(tensor.shape[dim] == rows for tensor in tensors(self.sample(rows)).values() if tensor.dim() > dim)

    def shapes_for(self, rows: int) -> trial.Outcome[dict[Keys, tuple[int, ...]]]:
        """The shapes that one replica would return for this many rows."""
        args, kwargs = self.sample(rows)
        model = self.model
        outcome = forward_only(lambda: model(*args, **kwargs))
        if not isinstance(outcome, trial.Passed):
            return outcome
        return trial.Passed({keys: tuple(tensor.shape) for keys, tensor in tensors(outcome.value).items()})

    def try_batch(self, rows: int, *, pre_hook: Any = None, hook: Any = None) -> bool:
        """Whether a batch runs on all the GPUs, and is gathered."""
        args, kwargs = self.sample(rows)
        wrapper = self.wrap(self.model)

        def run() -> Any:
            if pre_hook:
                wrapper.module.register_forward_pre_hook(pre_hook)
            if hook:
                wrapper.module.register_forward_hook(hook)
            return wrapper(*args, **kwargs)

        return isinstance(forward_only(run), trial.Passed)

    def wrap(self, model: nn.Module) -> "nn.DataParallel[Any]":
        """A plain wrapper on the same GPUs. Where `check` simulates them, torch's own would make no replicas."""
        if isinstance(self.wrapper, SimulatedDataParallel):
            return SimulatedDataParallel(model, len(self.wrapper.device_ids))
        return nn.DataParallel(model, self.wrapper.device_ids, self.wrapper.output_device, self.wrapper.dim)


def data_parallel_on(model: nn.Module, gpus: int, dim: int = 0) -> "nn.DataParallel[Any]":
    """On two GPUs or more, beginning with the one that the model is on."""
    own = next(model.parameters()).device.index
    return nn.DataParallel(model, sorted(range(torch.cuda.device_count()), key=lambda gpu: gpu != own)[:gpus], dim=dim)


def running_wrapper(frames: Sequence[Frame]) -> "nn.DataParallel[Any] | None":
    """The outermost one, also before it has made its replicas."""
    frame = _FORWARD.first(frames)
    return frame.owner if frame else None


def unsplit_call(frames: Sequence[Frame]) -> tuple[Any, tuple[Any, ...], dict[str, Any], Stage] | None:
    """The outermost running wrapper, its arguments as they were before the split, and how far it had come."""
    frame = _FORWARD.first(frames)
    if frame is None or frame is frames[-1]:
        return None
    wrapper, own, index = frame.owner, frame.locals, frames.index(frame)
    if "module_kwargs" not in own:
        return (wrapper, own["inputs"], own["kwargs"], "scatter") if frames[index + 1].function == "scatter" else None
    # `forward` has overwritten its own `inputs` with their pieces.
    whole = [call.args for call in calls_in(frames[:index]) if call.module is wrapper]
    return (wrapper, whole[-1], own["kwargs"], "gather" if "outputs" in own else "replica") if whole else None


def failed_replica(frames: Sequence[Frame]) -> int | None:
    """The number of the first replica that failed, whose error DataParallel raises."""
    frame = _APPLY.first(frames)
    return frame.locals.get("i") if frame else None


def replica_started_in(frame: FrameType) -> int | None:
    """The replica's number, if this is the first frame of its thread's work."""
    _WORKER.require()
    is_worker = frame.f_code.co_name == "_worker" and frame.f_globals["__name__"] == "torch.nn.parallel.parallel_apply"
    return frame.f_locals.get("i") if is_worker else None


def ran_without_gradients(frames: Sequence[Frame]) -> bool:
    return any(frame.locals.get("grad_enabled") is False for frame in _APPLY.frames(frames))


def was_passed_on(frames: Sequence[Frame]) -> bool:
    """Whether the error was first raised in a replica's thread or a loader's worker."""
    return bool(_RERAISE.first(frames))


def replica_device(frames: Sequence[Frame]) -> torch.device | None:
    """The device of the replica that failed."""
    places = (_WRAPPED_ERROR.get(frame.owner, "where", "") for frame in _RERAISE.frames(frames))
    found = (re.search(r"on device (\d+)", place) for place in places)
    return next((torch.device("cuda", int(said[1])) for said in found if said), None)
