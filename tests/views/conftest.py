import logging
import sys

import ipywidgets
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from nbguard import virtual
from tests.harness import Crashes


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A real IPython shell with nbguard loaded and no kernel. An error that nbguard hides fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    logger = logging.getLogger("nbguard")
    level, crashes = logger.level, Crashes()
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("xmode", "Minimal")
    shell.run_line_magic("load_ext", "nbguard")
    yield shell
    shell.run_line_magic("unload_ext", "nbguard")
    virtual.disable()
    InteractiveShell.clear_instance()
    logger.removeHandler(crashes)
    logger.setLevel(level)
    crashes.check()


@pytest.fixture
def widgets(shell, monkeypatch):
    """Makes the shell pass for a notebook's, and lists the widgets that are made."""
    made = []
    monkeypatch.setattr(shell, "kernel", None, raising=False)
    monkeypatch.setattr(ipywidgets.Widget, "_widget_construction_callback", made.append)
    yield made
    for widget in made:
        widget.close()
