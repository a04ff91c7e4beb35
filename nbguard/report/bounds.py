"""Keep a finding small, however long the user's names are."""

from dataclasses import replace
from typing import Any

from nbguard.report.model import Finding

_LONGEST_FACT = 1000
_LONGEST_ADDITION = 50_000  # to the user's own code, by one patch


def bounded(finding: Finding) -> Finding:
    patches = tuple(patch for patch in finding.patches if len(patch.code) - len(patch.original) <= _LONGEST_ADDITION)
    return replace(finding, facts=_clipped(dict(finding.facts)), patches=patches)


def _clipped(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_FACT:
        return value[:_LONGEST_FACT] + "…"
    if type(value) is dict:
        return {_clipped(key): _clipped(item) for key, item in value.items()}
    return type(value)(map(_clipped, value)) if type(value) in (list, tuple) else value
