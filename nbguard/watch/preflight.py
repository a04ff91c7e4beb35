"""Find a run's faults before it starts, by rehearsing the batches that are most likely to fail."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import DataLoader

from nbguard.progress import progress
from nbguard.report import Coverage, Finding, Patch
from nbguard.report.wording import code, counted, listed
from nbguard.scene.columns import Column, columns
from nbguard.scene.frames import unwind
from nbguard.scene.isolation import borrowed, undisturbed, unnoticed, users_forward_hooks
from nbguard.scene.observed import Observed
from nbguard.scene.rows import row_count
from nbguard.scene.thread_errors import keep_thread_errors
from nbguard.scene.views import parts_of
from nbguard.settings import settings
from nbguard.watch.first_step import attach_nodes, trace_calls
from nbguard.watch.forecast import Examine
from nbguard.watch.model_calls import ModelCalls
from nbguard.watch.seams import Seams
from nbguard.watch.subjects import UNWRITTEN_CELL, Stage, Subject
from nbguard.watch.values import Suspect, ValueGuard

MOST_SIZES = 6


@dataclass(eq=False)
class Preflight:
    subject: Subject
    examine: Examine
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    is_puzzled: bool = False

    def run(self) -> tuple[list[Finding], Coverage]:
        stop_keeping = keep_thread_errors()
        try:
            with undisturbed():
                for stage in self.subject.stages():
                    self._check(stage)
        finally:
            stop_keeping()
        if self.subject.is_simulated:
            self.not_checked.append(f"tensors on the wrong device: the {self.subject.gpus} replicas ran on one")
        if self.subject.trainer is None:
            self.not_checked.append("what your loop does to a batch, and any loss that is computed outside the model")
        self.not_checked.append("the backward pass, the optimizer and memory; `%%guard` watches the first two")
        return [self._presentable(found) for found in self.findings], Coverage(
            tuple(self.checked), tuple(self.not_checked), bool(self.checked) and not self.is_puzzled
        )

    def _check(self, stage: Stage) -> None:
        feed, rows = stage.feed, row_count(stage.feed.dataset)
        if not rows or feed.epoch is None or not feed.epoch.batches:
            self.not_checked.append(f"{stage.label}: it is empty, or a stream that reading could use up")
            return
        tried, on_gpus = [], f" on {self.subject.gpus} GPUs" if self.subject.gpus > 1 else ""
        batches = list(self._telling_batches(stage))
        with progress(f"rehearsing {stage.label}", len(batches)) as advance:
            for done, (what, indices) in enumerate(batches):
                advance(done)
                if not self._rehearse(stage, indices, what, in_depth=not done and not stage.is_evaluation):
                    self.not_checked.append(f"the rest of {stage.label}, as {what} failed")
                    break
                tried.append(what)
            else:
                self._collate_all(stage)
        if tried:
            self.checked.append(f"{stage.label}: a forward pass{on_gpus} of {listed(tried, most=8)}")

    def _index_batches(self, stage: Stage) -> Iterator[list[int]]:
        """In the order of the rows where the sizes are fixed: a shuffling sampler's generator must not move."""
        feed = stage.feed
        assert feed.epoch is not None
        if feed.batch_size is None:
            with unnoticed(feed.loader.batch_sampler):
                found = [list(batch) for batch in copy.copy(feed.loader.batch_sampler)]
            return iter(found)
        size, rows = feed.batch_size, min(feed.epoch.rows, row_count(feed.dataset) or 0)
        return (list(range(start, min(start + size, rows))) for start in range(0, rows, size))

    def _telling_batches(self, stage: Stage) -> Iterator[tuple[str, list[int]]]:
        """The first batch, one of each other size that the run reaches, and one of the most extreme rows."""
        trainer = self.subject.trainer
        is_cut_short = trainer is not None and not stage.is_evaluation and trainer.args.max_steps > 0
        reached = trainer.args.max_steps * trainer.args.gradient_accumulation_steps if is_cut_short else None
        by_size: dict[int, list[int]] = {}
        for number, batch in enumerate(islice(self._index_batches(stage), reached), start=1):
            if len(batch) not in by_size and len(by_size) < MOST_SIZES:
                by_size[len(batch)] = batch
                yield f"batch {number:,} ({counted(len(batch), 'row')})", batch
        first, found = next(iter(by_size.values())), list(columns(self.subject.scene(stage, [], None)))
        extreme = list(dict.fromkeys(row for column in found for row in _extreme_rows(column)))
        read = min((column.rows_read for column in found), default=0)
        if read < (row_count(stage.dataset) or 0):
            self.not_checked.append(
                f"the values in {stage.label}" + (f" beyond its first {read:,} rows" if read else "")
            )
        if stage.feed.batch_size is None:  # a sampler's own grouping may be what makes rows fit together
            batches = (batch for batch in self._index_batches(stage) if not set(batch).isdisjoint(extreme))
        else:
            size = len(first)
            batches = ([*extreme[start : start + size], *first][:size] for start in range(0, len(extreme), size))
        for batch in islice(batches, MOST_SIZES):
            yield f"a batch of the most extreme of {read:,} rows", batch

    def _load(self, stage: Stage, batches: Any) -> Iterator[Any]:
        return iter(DataLoader(stage.feed.dataset, batch_sampler=batches, collate_fn=stage.feed.loader.collate_fn))

    def _rehearse(
        self, stage: Stage, indices: list[int], what: str, *, in_depth: bool, with_hooks: bool = False
    ) -> bool:
        subject, step, suspects = self.subject, Observed(1, is_in_depth=True), []

        def refuse(suspect: Suspect) -> NoReturn:
            suspects.append(suspect)
            raise suspect.error()

        try:
            with unnoticed(*parts_of(stage.feed.dataset), stage.feed.loader.collate_fn):
                batch = next(self._load(stage, [indices]))
            with (
                borrowed(subject.model, with_hooks=with_hooks),
                torch.set_grad_enabled(not stage.is_evaluation),
                Seams(torch.compiler.is_compiling) as seams,
            ):
                model = subject.wrapped()
                if subject.trainer is not None:
                    for module in model.modules():
                        module.training = not stage.is_evaluation
                ValueGuard(refuse, lambda: None).install(seams)
                ModelCalls(step.calls.append).install(seams)
                if in_depth:
                    trace_calls(seams, lambda: step.traced, lambda: None)
                loss = subject.run(model, batch)
        except Exception as error:
            if not with_hooks and users_forward_hooks(subject.model):  # one of them may be what makes the batch work
                return self._rehearse(stage, indices, what, in_depth=in_depth, with_hooks=True)
            self._explain(stage, error, suspects, what)
            return False
        if in_depth:
            if isinstance(loss, torch.Tensor):
                step.loss, step.loss_nodes = float(loss.detach().mean()), [loss.grad_fn]
                attach_nodes(loss.grad_fn)
            self.findings += self.examine(subject.scene(stage, [], None).with_observed(step))
        return True

    def _collate_all(self, stage: Stage) -> None:
        assert stage.feed.epoch is not None
        done, total, deadline = 0, stage.feed.epoch.batches, time.monotonic() + settings.search_seconds
        try:
            with (
                progress(f"collating {stage.label}", total) as advance,
                unnoticed(*parts_of(stage.feed.dataset), stage.feed.loader.collate_fn),
            ):
                for done, _ in enumerate(self._load(stage, self._index_batches(stage)), start=1):
                    if time.monotonic() > deadline:
                        break
                    advance(done)
        except Exception as error:
            self._explain(stage, error, [], f"batch {done + 1:,}")
        self.checked.append(f"{stage.label}: {done:,} of {counted(total, 'batch', 'batches')} can be collated")

    def _explain(self, stage: Stage, error: Exception, suspects: list[Suspect], what: str) -> None:
        frames, original = unwind(error, self.subject.notebook)
        scene = self.subject.scene(stage, frames, original)
        if suspects:
            scene.with_evidence(**suspects[0].as_evidence())
        found = [finding for finding in self.examine(scene) if finding.severity == "error"]
        if not found:
            self.is_puzzled = True
            message = code(f"{type(original).__name__}: {original}")
            self.not_checked.append(f"why {what} of {stage.label} raised {message}")
        self.findings += [
            replace(one, cause=f"In a rehearsal, {what} of {stage.label} failed. {one.cause}") for one in found
        ]

    def _presentable(self, finding: Finding) -> Finding:
        """Leave no trace of the cell that patches were written against, unless it is `trainer.train()`."""
        patches = tuple(filter(None, map(self._without_loop, finding.patches)))
        is_made_up = finding.location is not None and finding.location.source == UNWRITTEN_CELL
        advice = finding.advice or (None if patches or not finding.patches else finding.patches[0].title + ".")
        return replace(finding, patches=patches, advice=advice, location=None if is_made_up else finding.location)

    def _without_loop(self, patch: Patch) -> Patch | None:
        loop = self.subject.unwritten_code
        if self.subject.trainer is not None or loop is None:
            return patch
        if not patch.code.rstrip().endswith(loop):
            return None
        code, original = (text.rstrip().removesuffix(loop).rstrip() + "\n" for text in (patch.code, patch.original))
        return replace(patch, code=code, original=original.lstrip())


def _extreme_rows(column: Column) -> Iterator[int]:
    """The rows with the highest, the lowest and any missing value, and the longest and the shortest."""
    wanted = [lambda values: ~np.isfinite(values)] if not column.is_finite else []
    if column.is_whole:
        wanted += [lambda values: values == column.high, lambda values: values == column.low]
    for is_wanted in wanted:
        yield from column.rows_where(is_wanted).rows[:1]
    lengths = {column.shortest, column.longest} if column.shortest < column.longest else set()
    for slab in column.slabs() if lengths else ():
        for length in lengths & set(slab.lengths.tolist()):
            lengths.remove(length)
            yield int(np.flatnonzero(slab.lengths == length)[0]) + slab.first_row
