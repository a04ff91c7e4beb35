"""What `check` is asked about: a Trainer, or a model and its loader."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from nbguard.scene.feeding import Feed
from nbguard.scene.frames import Frame
from nbguard.scene.isolation import unnoticed
from nbguard.scene.kinds import is_a, is_loader, is_module, is_trainer, unwrapped
from nbguard.scene.nested import map_tensors
from nbguard.scene.notebook import Notebook
from nbguard.scene.observed import Foreseen
from nbguard.scene.reach import walk
from nbguard.scene.rows import row_count
from nbguard.scene.scene import AboutToEvaluate, NothingRaised, Scene
from nbguard.scene.simulated import SimulatedDataParallel
from nbguard.scene.source import Source
from nbguard.scene.tracing import Use
from nbguard.scene.training import TrainerRun

UNWRITTEN_CELL = "The training cell"


def refusal(thing: Any, loader: Any, gpus: int | None) -> Exception | None:
    """What is wrong with these arguments of `check`, if anything."""
    if gpus is not None and (type(gpus) is not int or not 1 <= gpus <= 64):
        return ValueError(f"gpus must be a whole number from 1 to 64, not {gpus!r}")
    if is_trainer(thing):
        if loader is not None:
            return TypeError("a Trainer makes its own loaders, so it takes none")
        return ValueError("the Trainer has no dataset") if thing.train_dataset is thing.eval_dataset is None else None
    if not is_module(thing):
        return TypeError(f"expected a Trainer or a model, not {type(thing).__name__}")
    return None if is_loader(loader) else TypeError(f"a model needs its DataLoader too, not {type(loader).__name__}")


@dataclass(eq=False)
class Stage:
    """One loader of the run."""

    label: str
    feed: Feed
    dataset: Any  # as the user gave it, before Trainer removed any column
    is_evaluation: bool = False


@dataclass(eq=False)
class Subject:
    model: nn.Module
    loader: Any
    trainer: Any
    gpus: int
    notebook: Notebook

    @classmethod
    def of(cls, thing: Any, loader: Any, gpus: int | None, notebook: Notebook) -> "Subject":
        if problem := refusal(thing, loader, gpus):
            raise problem
        if is_trainer(thing):
            return cls(thing.model, None, thing, gpus or max(thing.args.n_gpu, 1), notebook)
        own = len(thing.device_ids) if isinstance(thing, nn.DataParallel) else 1
        return cls(thing, loader, None, gpus or max(own, 1), notebook)

    @property
    def is_simulated(self) -> bool:
        """Whether the replicas share one device, so that a tensor on the wrong one would go unnoticed."""
        is_own_wrapper = isinstance(self.model, nn.DataParallel) and len(self.model.device_ids) == self.gpus
        return self.gpus > 1 and not is_own_wrapper

    def wrapped(self) -> nn.Module:
        if self.is_simulated:
            return SimulatedDataParallel(unwrapped(self.model), self.gpus)
        return self.model if self.gpus > 1 else unwrapped(self.model)

    def stages(self) -> list[Stage]:
        if self.trainer is None:
            return [Stage("the dataset", Feed(self.loader), self.loader.dataset)]
        trainer, arguments, stages = self.trainer, self.trainer.args, []
        prepared = len(trainer.accelerator._dataloaders)
        if trainer.train_dataset is not None:
            feed = self._regrouped(trainer.get_train_dataloader(), arguments.per_device_train_batch_size)
            stages.append(Stage("the training set", feed, trainer.train_dataset))
        given = trainer.eval_dataset
        for name, dataset in given.items() if isinstance(given, dict) else [] if given is None else [("", given)]:
            feed = self._regrouped(trainer.get_eval_dataloader(name or None), arguments.per_device_eval_batch_size)
            stages.append(Stage(f"the evaluation set {name}".rstrip(), feed, dataset, is_evaluation=True))
        del trainer.accelerator._dataloaders[prepared:]
        return stages

    def _regrouped(self, loader: Any, per_device: int) -> Feed:
        feed = Feed(loader)
        if not feed.has_fixed_batch_size or row_count(feed.dataset) is None:
            return feed
        return Feed(
            DataLoader(feed.dataset, per_device * self.gpus, collate_fn=loader.collate_fn, drop_last=feed.drops_last)
        )

    # Calling the model

    def run(self, model: nn.Module, batch: Any) -> Any:
        """One forward pass, as the training would make it. Returns the loss where the model or Trainer computes one."""
        if self.trainer is not None:
            with unnoticed(self.trainer), self._as_if_on_gpus():
                return self._trainer_loss(model, self.trainer._prepare_inputs(batch))
        first = next(model.parameters(), None)
        batch = dict(batch) if isinstance(batch, Mapping) else batch
        batch = batch if first is None else map_tensors(lambda tensor: tensor.to(first.device), batch)
        if is_a(model, "lightning.LightningModule", "pytorch_lightning.LightningModule"):
            vars(model)["log"] = vars(model)["log_dict"] = lambda *args, **kwargs: None
            step: Any = model.training_step
            return step(*(batch, 0)[: len(inspect.signature(step).parameters)])
        args, kwargs = _arguments(unwrapped(model), batch)
        output = model(*args, **kwargs)
        return output.get("loss") if isinstance(output, Mapping) else None

    def _trainer_loss(self, model: nn.Module, batch: Any) -> Any:
        count = getattr(self.trainer, "_get_num_items_in_batch", None)
        if count is None or not model.training:
            return self.trainer.compute_loss(model, batch) if model.training else model(**batch)
        return self.trainer.compute_loss(model, batch, num_items_in_batch=count([batch], self.trainer.args.device))

    @contextlib.contextmanager
    def _as_if_on_gpus(self) -> Iterator[None]:
        arguments = self.trainer.args
        own, arguments._n_gpu = arguments.n_gpu, self.gpus if self.gpus > 1 else min(arguments.n_gpu, 1)
        try:
            yield
        finally:
            arguments._n_gpu = own

    # The cell that the user has yet to write

    @property
    def unwritten_code(self) -> str | None:
        """The simplest cell that would train this. Patches are written against it."""
        paths = walk(list(self.notebook.namespace.items()))
        names = [paths.get(id(thing)) for thing in ([self.trainer] if self.trainer else [self.loader, self.model])]
        if not all(names):
            return None
        return f"{names[0]}.train()" if self.trainer else f"for _ in {names[0]}:\n    {names[1]}(_)"

    def scene(self, stage: Stage, frames: list[Frame], error: BaseException | None) -> Scene:
        cell, use = self._unwritten_frame(), None
        scene = Scene(
            self.notebook,
            [*filter(None, [cell]), *frames],
            error or NothingRaised(),
            foreseen=Foreseen(stage.is_evaluation),
        )
        if self.trainer is not None:
            run = TrainerRun(self.trainer, [Frame(self.notebook, "<frozen trainer>", 1, "train")], cell)
            scene.with_evidence(trainer_run=AboutToEvaluate.of(run) if stage.is_evaluation else run)
        elif cell and cell.source:
            use = Use(cell.source.root.at(cell.source.tree.body[0].iter), cell)  # type: ignore[attr-defined]
        return scene.with_evidence(feed=Feed(stage.feed.loader, use), datasets=[stage.dataset])

    def _unwritten_frame(self) -> Frame | None:
        code, notebook = self.unwritten_code, self.notebook
        if code is None:
            return None
        if not notebook.cells or notebook.cells[-1].label != UNWRITTEN_CELL:
            notebook.cells.append(Source(UNWRITTEN_CELL, code, notebook.namespace, is_cell=True))
        frame = Frame(notebook, f"<{UNWRITTEN_CELL}>", 1, "<module>")
        vars(frame)["_place"] = notebook.cells[-1], code.count("\n") + 1
        return frame


def _arguments(model: nn.Module, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The parts of a batch that `forward` asks for. What is left over is taken to be for a loss outside the model."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if isinstance(batch, dict):
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        given = {key: value for key, value in batch.items() if takes_any or key in {p.name for p in named}}
        return ((), given) if given else ((batch,), {})
    required = sum(parameter.default is parameter.empty for parameter in named)
    return (tuple(batch[: max(required, 1)]), {}) if isinstance(batch, tuple | list) else ((batch,), {})
