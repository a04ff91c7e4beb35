"""Find the magics that a package holds, one to a file."""

import functools
import importlib
import pkgutil
from types import ModuleType


@functools.cache
def modules_of(package: ModuleType) -> dict[str, ModuleType]:
    names = (entry.name for entry in pkgutil.iter_modules(package.__path__) if not entry.name.startswith("_"))
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}
