"""Watch the ranks that a guarded cell forks through torch's elastic launcher, as `notebook_launcher` does."""

import contextlib
import functools
import os
import tempfile
import time
import weakref
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from nbguard import engine
from nbguard.distributed import verdict
from nbguard.distributed.board import FolderBoard
from nbguard.distributed.forked_rank import ForkedRank
from nbguard.distributed.forking import held_forks
from nbguard.distributed.rank import contained
from nbguard.distributed.torchrun import with_lanes
from nbguard.integrations.distributed import AGENT, LAUNCHER, clear_store, launch_methods, processes_of
from nbguard.live.imports import when_imported
from nbguard.live.saved_stack import Moment
from nbguard.report import Finding
from nbguard.report.status import RunState, RunStatus
from nbguard.scene.ranks import Ranks
from nbguard.scene.scene import Scene
from nbguard.settings import settings
from nbguard.watch.function_wrappers import Function, FunctionWrappers
from nbguard.watch.guard.run import REDRAW_SECONDS, WatchedRun


class Launches(contextlib.ExitStack):
    """Closing it leaves no rank running, and no wrapper in place."""

    def __init__(self, run: WatchedRun) -> None:
        super().__init__()
        self._run, self._pid = run, os.getpid()
        self._launch: _Launch | None = None
        self._agents: weakref.WeakSet[Any] = weakref.WeakSet()
        self.callback(self._clear_stores)
        self._wrappers = self.enter_context(FunctionWrappers(lambda: os.getpid() != self._pid))
        self.callback(when_imported(LAUNCHER, self._install))
        self.callback(when_imported(AGENT, self._install_agent))
        self.callback(self._end_launch)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Of the latest launch."""
        return self._launch.findings if self._launch else ()

    def status(self, state: RunState) -> RunStatus | None:
        status = self._launch.status if self._launch else None
        was_interrupted = self._launch is not None and self._launch.was_interrupted and state == "failed"
        return status and replace(status, state="interrupted" if was_interrupted else state, seconds_left=None)

    def _install(self, launcher: ModuleType) -> None:
        arounds: tuple[Function, ...] = (self._start, self._poll, self._close)
        for name, around in zip(launch_methods(), arounds, strict=False):
            self._wrappers.wrap(launcher.MultiprocessContext, name, around)

    def _install_agent(self, module: ModuleType) -> None:
        self._wrappers.wrap(module.SimpleElasticAgent, "__init__", self._note_agent)

    def _note_agent(self, make: Function, agent: Any, /, *args: Any, **kwargs: Any) -> None:
        make(agent, *args, **kwargs)
        self._agents.add(agent)

    def _clear_stores(self) -> None:
        """A failed launch's traceback keeps its store serving.

        The next launch on that port, such as a patch's, would read the dead ranks' addresses from it and hang.
        """
        for agent in self._agents if os.getpid() == self._pid else ():
            with contained():
                clear_store(agent)

    def _start(self, start: Function, context: Any) -> None:
        if context.start_method != "fork" or "WORLD_SIZE" not in context.envs[0]:
            start(context)
            return
        self._end_launch()
        engine.rules()  # loaded once here, and not in every rank
        function = context.entrypoint
        launch = self._launch = _Launch(self._run, context)

        @functools.wraps(function)
        def watched(*args: Any) -> Any:
            return ForkedRank(self._run, launch.board).run(function, *args)

        context.entrypoint = watched
        try:
            with held_forks():
                start(context)
        finally:
            context.entrypoint = function

    def _poll(self, poll: Function, context: Any) -> Any:
        launch = self._launch if self._launch and self._launch.context is context else None
        if launch:
            launch.note_deaths()
        result = poll(context)
        if launch and result is None:
            launch.look()
        elif launch:
            launch.conclude(result.failures)
        return result

    def _close(self, close: Function, context: Any, *args: Any, **kwargs: Any) -> None:
        if self._launch and self._launch.context is context:
            self._launch.kill_waiting()
        close(context, *args, **kwargs)

    def _end_launch(self) -> None:
        if self._launch and os.getpid() == self._pid:
            self._launch.clear_away()


class _Launch:
    def __init__(self, run: WatchedRun, context: Any) -> None:
        self.context, self._host = context, run.host
        self._folder = tempfile.TemporaryDirectory(prefix="nbguard-", ignore_cleanup_errors=True)
        self.board = FolderBoard(Path(self._folder.name))
        self._size = int(context.envs[0]["WORLD_SIZE"])
        self._numbers = [int(context.envs[local]["RANK"]) for local in range(context.nprocs)]
        self._exit_codes: dict[int, int] = {}
        self._look_at = 0.0
        self._is_concluded = self.was_interrupted = False
        self.findings: tuple[Finding, ...] = ()
        self.status: RunStatus | None = None

    @property
    def _processes(self) -> dict[int, Any]:
        return dict(zip(self._numbers, processes_of(self.context), strict=False))

    def _ranks(self) -> Ranks:
        ranks = verdict.read_ranks(self.board, self._size)
        states = (
            replace(state, phase="lost", exit_code=self._exit_codes[state.rank])
            if state.phase == "running" and state.rank in self._exit_codes
            else state
            for state in ranks.states
        )
        return replace(ranks, states=tuple(states))

    def note_deaths(self) -> None:
        """Before the launcher ends the other ranks, it is still clear which died by itself."""
        self._exit_codes |= {number: found.exitcode for number, found in self._processes.items() if found.exitcode}

    def look(self) -> None:
        """Redraw the panel, and stop a run that can never go on."""
        if time.monotonic() < self._look_at:
            return
        is_hopeless = False
        with contained():
            ranks, patience = self._ranks(), settings.hang_seconds
            if ranks.is_deadlocked(patience) and not self.findings:
                self.findings = self._diagnosis(ranks)
                is_hopeless = not self._host.keep_going
            self._show(ranks)
        self._look_at = time.monotonic() + REDRAW_SECONDS
        if is_hopeless:
            self._is_concluded = True
            self._kill(self._numbers)
            self._host.stop(self.findings, "the ranks wait for each other forever")

    def conclude(self, failures: dict[int, Any]) -> None:
        self._is_concluded = True
        self._exit_codes |= {self._numbers[local]: failure.exitcode for local, failure in failures.items()}
        with contained():
            ranks = self._ranks()
            self.findings = self._diagnosis(ranks) if failures else tuple(verdict.handed_in(self.board, ranks))
            self._show(ranks)

    def _diagnosis(self, ranks: Ranks) -> tuple[Finding, ...]:
        scene = Scene.at(Moment.now(), self._host.notebook())
        scene.ranks = ranks
        return verdict.joined(verdict.handed_in(self.board, ranks), verdict.examine_ranks(scene))

    def _show(self, ranks: Ranks) -> None:
        posted = {number: self.board.read(RunStatus, f"status-{number}") for number in self._numbers}
        statuses = {number: status for number, status in posted.items() if status and status.gpus}
        notes = [title for status in statuses.values() for title in status.warnings]
        if not self._is_concluded:
            notes += [finding.title for finding in self.findings[:1]]
            if not self.findings and ranks.kept_waiting(settings.hang_seconds):
                notes.append(verdict.waiting_note(self._host.notebook(), ranks, settings.hang_seconds) or "")
        if not statuses and not notes and not self.status:
            return
        leading = with_lanes(posted)
        # A rank that is stuck posts no status, but its watchdog still tells how far it has got.
        step = max(leading.step, min((state.steps for state in ranks.states), default=0))
        self.status = replace(leading, step=step, warnings=tuple(dict.fromkeys(notes)))
        self._host.show(self.status)

    def kill_waiting(self) -> None:
        """A rank that is stuck in a collective hears no signal, and the launcher would wait half a minute for it."""
        if self._is_concluded:
            return
        ranks = self._ranks()
        with contained():
            self._show(ranks)  # the panel may not have been drawn yet
        self.was_interrupted = True  # unless the launcher is about to say how the ranks ended
        self._kill([state.rank for state in ranks.states if state.inside and state.still_seconds > 1])

    def _kill(self, numbers: list[int]) -> None:
        processes = [process for number, process in self._processes.items() if number in numbers]
        for process in processes:
            process.kill()
        for process in processes:
            process.join(5)

    def clear_away(self) -> None:
        self.was_interrupted &= not self._is_concluded
        self._kill(self._numbers)
        self._folder.cleanup()
