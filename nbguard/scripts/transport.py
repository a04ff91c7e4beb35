"""Carry a whole report, figures and lessons included, from one process to another as JSON. Nothing is unpickled."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from nbguard.report import Report, figures, model

_KINDS: dict[str, Any] = {
    name: kind for module in (model, figures) for name, kind in vars(module).items() if dataclasses.is_dataclass(kind)
}


def dumps(report: Report) -> str:
    return json.dumps(_packed(report))


def loads(text: str | bytes) -> Report:
    """Raises `ValueError` for anything that `dumps` did not write."""
    try:
        report = _unpacked(json.loads(text))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("this is not a report") from error
    if not isinstance(report, Report):
        raise ValueError("this is not a report")
    return report


def _packed(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: _packed(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"kind": type(value).__name__, "fields": fields}
    if isinstance(value, Mapping):
        return {"plain": dict(value)}  # facts, which are JSON-ready
    return [_packed(item) for item in value] if isinstance(value, tuple | list) else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_unpacked, value))
    if not isinstance(value, dict):
        return value
    if "plain" in value:
        return value["plain"]
    return _KINDS[value["kind"]](**{name: _unpacked(item) for name, item in value["fields"].items()})
