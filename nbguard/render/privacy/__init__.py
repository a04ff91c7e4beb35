"""A report without what its owner would not post in public: home folders, secrets and the text of their data."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from nbguard.render.privacy.credentials import without_secrets
from nbguard.render.privacy.data import without_data
from nbguard.render.privacy.folders import without_home_folders
from nbguard.report import Report


def redacted(report: Report) -> Report:
    """Call it before anything is shortened or escaped, which would leave parts unrecognised."""
    report = _every_text(report, lambda text: without_home_folders(without_secrets(text)))
    return without_data(report)


def _every_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(_every_text(item, change) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{part.name: _every_text(getattr(value, part.name), change) for part in fields(value)})
    return value
