"""The making of a batch: which rows went in, which collator joined them, and whether the failure was there."""

import ast
import contextlib
import copy
import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.utils.data import default_collate

from nbguard.report.wording import code
from nbguard.scene.forms import Survey
from nbguard.scene.frames import Frame
from nbguard.scene.isolation import undisturbed, unnoticed
from nbguard.scene.kinds import is_a, is_tokenizer
from nbguard.scene.nested import Keys, spelt
from nbguard.scene.notebook import vars_of
from nbguard.scene.rows import row_count
from nbguard.scene.scene import Scene


def _fetch(scene: Scene) -> Frame | None:
    return next((frame for frame in scene.frames if frame.is_in("torch/utils/data/_utils/fetch.py", "fetch")), None)


def failed_in_collator(scene: Scene) -> bool:
    frame = _fetch(scene)
    return frame is not None and "collate_fn" in linecache.getline(frame.filename, frame.compiled_line)


def failed_in_dataset(scene: Scene) -> bool:
    return _fetch(scene) is not None and not failed_in_collator(scene)


def names_in_code(scene: Scene) -> set[str]:
    """The strings in the running code, among which are the columns that it reads by name."""
    constants = (site.node.value for scope in scene.running_code for site in scope.find(ast.Constant))
    return {value for value in constants if isinstance(value, str)}


@dataclass(eq=False)
class Collation:
    """The failing loader's rows and collator. Get it with `scene.shared(Collation.of)`."""

    scene: Scene
    dataset: Any  # as the collator sees it, so without the columns that Trainer removes
    collator: Any
    kept: list[str] | None  # the keys that Trainer lets through, where it removes them row by row

    @staticmethod
    def of(scene: Scene) -> "Collation | None":
        feed = scene.feed
        if feed is None or feed.loader.batch_sampler is None:
            return None
        collator = feed.loader.collate_fn
        if is_a(collator, "transformers.RemoveColumnsCollator"):
            return Collation(scene, feed.dataset, collator.data_collator, collator.signature_columns)
        return Collation(scene, feed.dataset, collator, None)

    @cached_property
    def survey(self) -> Survey:
        """Of the dataset; or, where that is a stream, of the failing batch."""
        failing = fetch.locals if (fetch := _fetch(self.scene)) else {}
        if self.is_stream:
            survey = Survey.of(list(failing.get("data", ())))
        else:
            survey = Survey.of(self.dataset, [i for i in failing.get("possibly_batched_index", ()) if type(i) is int])
        survey.forms = {keys: forms for keys, forms in survey.forms.items() if not keys or self._is_kept(keys[0])}
        return survey

    def _is_kept(self, key: object) -> bool:
        return self.kept is None or not isinstance(key, str) or key in self.kept

    @property
    def is_stream(self) -> bool:
        return row_count(self.dataset) is None

    @cached_property
    def specimens(self) -> list[Any]:
        return [
            {key: value for key, value in row.items() if self._is_kept(key)} if isinstance(row, Mapping) else row
            for row in self.survey.specimens()
        ]

    def attempt(self, collate: Callable[[list[Any]], Any], rows: list[Any] | None = None) -> Any:
        """The batch that a collator makes of the specimens, or None if it fails."""
        with contextlib.suppress(Exception), undisturbed(), unnoticed(self.collator):
            return collate([copy.copy(row) for row in rows or self.specimens])
        return None

    @property
    def only_stacks(self) -> bool:
        """Whether the collator is torch's or transformers' default."""
        return self.collator is default_collate or self.collator_name in (
            "default_data_collator",
            "DefaultDataCollator",
        )

    @property
    def collator_name(self) -> str:
        function = getattr(self.collator, "func", self.collator)
        return str(getattr(function, "__name__", type(function).__name__))

    @cached_property
    def tokenizer(self) -> Any:
        trainer = self.scene.trainer_run.trainer if self.scene.trainer_run else None
        held = (*vars_of(self.collator).values(), vars_of(trainer).get("processing_class"))
        return next(filter(is_tokenizer, (*held, *self.scene.live(is_tokenizer))), None)

    @property
    def label_field(self) -> Keys | None:
        """The field that is named as a label, or else the last of a tuple."""
        names = [keys for keys in self.survey.forms if keys]
        is_tuple = len(names) > 1 and isinstance(names[-1][0], int)
        return next(filter(is_label, names), names[-1] if is_tuple else None)

    @property
    def dataset_name(self) -> str:
        """For prose."""
        if self.is_stream:
            return "the failing batch"
        dataset = next(iter(self.scene.datasets), self.dataset)
        return code(self.scene.name_of(dataset) or type(dataset).__name__)


def datasets_in_run(scene: Scene) -> list[Any]:
    """The failing dataset, and then the others that the same run trains or evaluates on."""
    run = scene.trainer_run
    others = [run.trainer.train_dataset, *run.evaluation_sets] if run else [feed.dataset for feed in scene.feeds]
    return list({id(data): data for data in (*scene.datasets, *others) if row_count(data)}.values())


def is_label(keys: Keys) -> bool:
    return any(word in str(keys).lower() for word in ("label", "target")) or keys == ("y",)


def field_name(keys: Keys) -> str:
    return spelt(keys, "row")
