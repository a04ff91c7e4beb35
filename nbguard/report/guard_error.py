"""The error with which the guard stops a run."""

from collections import deque

from nbguard.report.model import Report

# DataParallel and loader workers raise an error again from its text alone, so the text has to lead back to the report.
_recent: deque[tuple[str, Report]] = deque(maxlen=4)


class GuardError(Exception):
    """A watched run was stopped before it did damage; `report` says why.

    It is no `RuntimeError`, because training loops often swallow those.
    """

    def __init__(self, message: str = "", report: Report | None = None) -> None:
        super().__init__(message)
        if report is not None:
            _recent.appendleft((message, report))
        self.report: Report = report or next((found for text, found in _recent if text in str(message)), Report())


GuardError.__module__ = "nbguard"
