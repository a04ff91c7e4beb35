"""The ways from a batch to `backward`: a Trainer's step, or a guess where the user has no loop. Only for a trial."""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nbguard import trial
from nbguard.integrations.hugging_face.trainer import as_on_gpus, trainer_step, wrapped_by
from nbguard.integrations.simulated_data_parallel import SimulatedDataParallel
from nbguard.live.nested import map_tensors, tensors
from nbguard.live.notebook import Notebook
from nbguard.source.sites import Site
from nbguard.watch.sizing import plain_loop


@dataclass(frozen=True, eq=False)
class Step:
    """`run` gets the batch and the number of GPUs, and may say what it took for the loss."""

    run: Callable[[Any, int, trial.Notes[plain_loop.Loss]], None]
    loop: Site | None = None
    variables: dict[str, Any] = field(default_factory=dict)  # that the loop reads
    wraps: bool = True  # false where the step puts the model in DataParallel itself
    counting_gpus: "Step | None" = None  # the same loop, where a variable such as `n_gpu` has each run's own count


def with_tensors(change: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A copy of a batch with every tensor changed. A `BatchEncoding` stays one."""
    if isinstance(batch, MutableMapping) and type(batch) is not dict:
        made = copy.copy(batch)
        made.update(map_tensors(change, dict(batch)))
        return made
    return map_tensors(change, batch)


def has_gpus(model: nn.Module, gpus: int) -> bool:
    first = next(model.parameters(), None)
    return first is not None and first.is_cuda and torch.cuda.device_count() >= gpus


def of_trainer(trainer: Any) -> Step:
    return Step(partial(_trainer_step, trainer), wraps=False)


def _trainer_step(trainer: Any, batch: Any, gpus: int, _: object) -> None:
    as_on_gpus(trainer, gpus)
    if gpus == 1 or isinstance(trainer.model, nn.DataParallel):
        trainer.model_wrapped = trainer.model
    else:
        is_real = has_gpus(trainer.model, gpus)
        trainer.model_wrapped = wrapped_by(trainer) if is_real else SimulatedDataParallel(trainer.model, gpus)
    trainer_step(trainer, trainer.model_wrapped, False, batch, 1)


def guessed(model: nn.Module, notebook: Notebook) -> Step:
    return Step(partial(_guessed_step, model, plain_loop.criterion_in(notebook)))


def _guessed_step(model: nn.Module, criterion: Any, batch: Any, gpus: int, notes: trial.Notes[plain_loop.Loss]) -> None:
    if (first := next(model.parameters(), None)) is not None:
        batch = with_tensors(lambda tensor: tensor.to(first.device), batch)
    output, loss, how = plain_loop.forward(model, batch, criterion)
    if how.assumed == plain_loop.MEAN_OF_OUTPUT:
        is_loss = loss.requires_grad and next(iter(tensors(output).values())).numel() <= gpus
        how = replace(how, assumed="the single number that the model returns") if is_loss else how
    notes.append(how)
    if how.assumed != plain_loop.MEAN_OF_OUTPUT and loss.requires_grad:
        loss.backward()
