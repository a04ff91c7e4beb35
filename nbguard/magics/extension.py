"""Listen to a shell's cells, and diagnose the ones that fail."""

import logging
import sys
from contextlib import ExitStack

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from nbguard import engine
from nbguard.magics.commands import NbguardMagics
from nbguard.magics.display import format_reports, show_report
from nbguard.magics.headers import hide_headers
from nbguard.magics.history import notebook_of
from nbguard.scene.thread_errors import keep_thread_errors

logger = logging.getLogger("nbguard")


class Extension:
    """Everything that `%load_ext nbguard` adds to one shell, and the way to take it all out again."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self._undo = ExitStack()
        self._shown_before = _shown_error_id()

    def install(self) -> None:
        shell, undo = self.shell, self._undo
        for event, listener in (("pre_run_cell", self.before_cell), ("post_run_cell", self.after_cell)):
            shell.events.register(event, listener)
            undo.callback(shell.events.unregister, event, listener)
        shell.input_transformers_cleanup.append(hide_headers)
        undo.callback(shell.input_transformers_cleanup.remove, hide_headers)
        undo.callback(NbguardMagics(shell).register())
        undo.callback(format_reports(shell))
        undo.callback(keep_thread_errors())

    def remove(self) -> None:
        self._undo.close()

    def before_cell(self, _info: ExecutionInfo) -> None:
        self._shown_before = _shown_error_id()

    def after_cell(self, result: ExecutionResult | None) -> None:
        try:
            if result is not None and (error := self._failure(result)) is not None:
                self._diagnose(error, result.info.raw_cell if result.info else None)
        except KeyboardInterrupt:
            logger.debug("the diagnosis was interrupted")
        except Exception:
            # The user's own error is already on screen, and must stay the only one.
            logger.debug("the diagnosis failed", exc_info=True)

    def _failure(self, result: ExecutionResult) -> Exception | None:
        error = result.error_before_exec or result.error_in_exec
        if error is None and _shown_error_id() != self._shown_before:
            error = sys.last_value  # a magic, such as IPython 7's %%time, printed the error and swallowed it
        self._shown_before = _shown_error_id()
        # A mistyped magic must not cost the user the report that they were asking about.
        return error if isinstance(error, Exception) and not isinstance(error, UsageError) else None

    def _diagnose(self, error: Exception, cell: str | None) -> None:
        engine.remember(None)
        report = engine.diagnose(error, notebook_of(self.shell, cell))
        if report.findings:
            engine.remember(report)
            show_report(self.shell, report)


def _shown_error_id() -> tuple[int, int]:
    """Identifies the last error that the shell printed, without keeping its frames alive."""
    return id(getattr(sys, "last_value", None)), id(getattr(sys, "last_traceback", None))


_loaded: dict[InteractiveShell, Extension] = {}


def load(shell: InteractiveShell) -> None:
    unload(shell)
    _loaded[shell] = Extension(shell)
    _loaded[shell].install()


def unload(shell: InteractiveShell) -> None:
    if extension := _loaded.pop(shell, None):
        extension.remove()
