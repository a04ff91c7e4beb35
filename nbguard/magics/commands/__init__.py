"""The commands of `%nbguard`, one to a file.

Each has a `PARSER` and a `run(shell, line)`, and its docstring is its line of help. These files load with the
extension, so they import anything heavy only when called.
"""

from IPython.core.error import UsageError

from nbguard import engine
from nbguard.report import Report


def required_report() -> Report:
    report = engine.last_report()
    if report is None:
        raise UsageError("there is no report: the last failure, if any, had no cause that nbguard knows")
    return report
