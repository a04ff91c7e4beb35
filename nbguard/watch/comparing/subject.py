"""What `compare` is asked about, and its batch."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from nbguard import trial
from nbguard.analysis.memory.measuring import places_of
from nbguard.integrations.hugging_face import trainer_memory
from nbguard.integrations.hugging_face.trainer import as_on_gpus
from nbguard.integrations.quantization import quantized_layers
from nbguard.live.kinds import unwrapped
from nbguard.live.notebook import Notebook
from nbguard.live.object_paths import Path, steps_to, walk
from nbguard.report import Location
from nbguard.trial.short_run import fetch_batches
from nbguard.watch.batches_ahead import LOADING_SECONDS
from nbguard.watch.comparing.recording import Place
from nbguard.watch.preflight.training_setup import TrainingSetup


@dataclass(frozen=True, eq=False)
class Batch:
    content: Any
    rows: int | None  # None where the dataset does its own batching
    was_cut: bool = False  # to fit on one GPU


@dataclass(eq=False)
class Subject:
    setup: TrainingSetup

    @classmethod
    def of(cls, thing: Any, loader: Any, gpus: int | None, notebook: Notebook) -> "Subject":
        setup = TrainingSetup.of(thing, loader, gpus, notebook)
        if gpus == 1:
            raise ValueError("gpus must be 2 or more, to be compared with one")
        if setup.trainer is not None and setup.trainer.train_dataset is None:
            raise ValueError("the Trainer has no training set")
        if setup.gpus == 1:
            setup.gpus = max(torch.cuda.device_count(), 2)
        return cls(setup)

    @property
    def trainer(self) -> Any:
        return self.setup.trainer

    @property
    def gpus(self) -> int:
        return self.setup.gpus

    @property
    def model(self) -> nn.Module:
        model: nn.Module = unwrapped(self.setup.model)
        return model

    @property
    def wrapper(self) -> "nn.DataParallel[Any] | None":
        """The user's own."""
        return self.setup.model if isinstance(self.setup.model, nn.DataParallel) else None

    @property
    def has_own_gather(self) -> bool:
        """Then the replicas' outputs do not tell what the loop gets."""
        wrapper = self.wrapper
        return wrapper is not None and ("gather" in vars(wrapper) or type(wrapper).gather is not nn.DataParallel.gather)

    @property
    def uses_the_gpus(self) -> bool:
        """Whether the user's own run is on that many, and so can be patched where it is split."""
        in_use = len(self.wrapper.device_ids) if self.wrapper else self.trainer.args.n_gpu if self.trainer else 0
        return bool(in_use == self.gpus)

    @property
    def why_no_replicas(self) -> str | None:
        if places_of([self.model]):
            return "its layers are spread over several devices"
        if self.trainer is not None and trainer_memory.refuses_data_parallel(self.trainer):
            return "it is quantized" if quantized_layers(self.model) else "it was placed by a `device_map`"
        return None

    def first_batch(self, most_rows: int | None = None) -> trial.Outcome[Batch]:
        """For all the GPUs together. A shuffle gets a fixed seed, so that the report is the same each time."""
        loader = self.setup.loader
        if self.trainer is not None:
            made = trial.in_kernel(partial(_train_loader, self.trainer, self.gpus))
            if not isinstance(made, trial.Passed):
                return made
            loader = made.value
        return trial.in_child_or_kernel(partial(_first_batch, loader, most_rows), LOADING_SECONDS)

    # The user's names

    @cached_property
    def _paths(self) -> dict[int, Path]:
        return walk(list(self.setup.notebook.namespace.items()))

    def name_of(self, thing: object) -> str | None:
        path = self._paths.get(id(thing))
        return str(path) if path else None

    def layer(self, path: str) -> nn.Module:
        layers: dict[str, nn.Module] = dict(self.model.named_modules())
        return layers[path]

    def layer_name(self, path: str) -> str:
        """As in `named_modules`, but a bare number would be hard to read."""
        name = self.name_of(self.model) or type(self.model).__name__
        return name + steps_to(self.model, path) if path[:1].isdecimal() else path or type(self.model).__name__

    def layer_code(self, path: str) -> str | None:
        name = self.name_of(self.model)
        return name and name + (steps_to(self.model, path) if path else "")

    def location(self, place: Place | None) -> Location | None:
        found = place and self.setup.notebook.locate(*place)
        return found[0].location(found[1]) if found else None


def _train_loader(trainer: Any, gpus: int) -> Any:
    as_on_gpus(trainer, gpus)
    loader = trainer.get_train_dataloader()
    return getattr(loader, "base_dataloader", loader)  # Accelerate's would move the batch to a GPU


def _first_batch(loader: Any, most_rows: int | None) -> Batch:
    torch.default_generator.manual_seed(0)
    collate, sizes = loader.collate_fn, []

    def collate_and_count(rows: Any) -> Any:
        if not isinstance(rows, list):  # the dataset has made the batch
            return collate(rows)
        sizes.append(len(rows[:most_rows]))
        return collate(rows[:most_rows])

    if loader.batch_sampler is not None:
        loader.collate_fn = collate_and_count
    batches, error, _ = fetch_batches(loader, 1, frozenset())
    if not batches:
        raise error or ValueError("the loader has no batches")
    return Batch(batches[0], next(iter(sizes), None), most_rows is not None)
