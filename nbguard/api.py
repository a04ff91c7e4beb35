"""The public functions that need more than one layer."""

from IPython.core.getipython import get_ipython

from nbguard import engine
from nbguard.magics.history import notebook_of
from nbguard.report import Report
from nbguard.scene.notebook import Notebook


def diagnose(failure: BaseException) -> Report:
    """Diagnose an exception that still has its traceback. The report has no findings when nbguard does not know."""
    if not isinstance(failure, BaseException):
        raise TypeError(f"diagnose() takes an exception, not {type(failure).__name__}")
    shell = get_ipython()
    if shell is not None:
        return engine.diagnose(failure, notebook_of(shell))
    return engine.diagnose(failure, Notebook(failure.__traceback__.tb_frame.f_globals if failure.__traceback__ else {}))
