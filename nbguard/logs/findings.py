"""Write up what the known messages in a text allow to be said."""

import ast
import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nbguard.logs import deductions
from nbguard.logs.decoding import require_size
from nbguard.logs.deduction import Cause, Deduction, Message
from nbguard.logs.log import Log, Sighting
from nbguard.report import Finding, Patch, Report
from nbguard.report.wording import agreeing, code, listed

RULES = Path(__file__).parents[1] / "rules"


def diagnose_text(text: str) -> Report:
    """A finding for each known failure, in the order of the text. Raises `UnreadableLog` past the size limit."""
    require_size(len(text))
    found = sorted(_deduce(Log(text)), key=lambda entry: entry[1].match.start())
    if any(message.precedes_traceback for message, _, _ in found):
        found = [entry for entry in found if not entry[0].is_fallback]
    findings: dict[str, Finding] = {}
    for entry in found:
        finding = _finding(*entry)
        findings.setdefault(finding.rule, finding)  # ranks, retries and chained errors repeat one failure
    return Report(findings=tuple(findings.values()))


@cache
def messages() -> tuple[Message, ...]:
    names = (f"{deductions.__name__}.{entry.name}" for entry in pkgutil.iter_modules(deductions.__path__))
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    return tuple(dict.fromkeys(member for member in members if isinstance(member, Message)))


def _deduce(log: Log) -> Iterator[tuple[Message, Sighting, Deduction]]:
    for message in messages():
        for pattern in message.patterns:
            for seen in log.sightings(pattern, precedes_traceback=message.precedes_traceback):
                if deduction := message.deduce(seen):
                    yield message, seen, deduction


def _finding(message: Message, seen: Sighting, deduction: Deduction) -> Finding:
    ranked = _ranked(deduction, seen.log)
    rule, rank = ranked[0][0].rule, seen.rank
    facts = {
        **deduction.facts,
        **({} if rank is None else {"rank": rank}),
        "possible_causes": [{"rule": cause.rule, "cause": cause.text, "clue": clue} for cause, clue in ranked],
        "unknown": deduction.unknown,
    }
    known = deduction.known + ("" if rank is None else f" Rank {rank} is the first to report it.")
    return Finding(
        rule=rule or message.name,
        title=deduction.title,
        cause=f"{known}\n\n{_listed(ranked)}\n\nThe text does not show {deduction.unknown}.",
        facts=facts,
        patches=_patches([cause for cause, _ in ranked]),
        advice=deduction.advice or None,
        location=seen.location,
        figure=deduction.figure,
        lesson=lesson(rule) if rule else "",
    )


def _ranked(deduction: Deduction, log: Log) -> list[tuple[Cause, str | None]]:
    """Each cause with the words in the log that speak for it; those that have some come first."""
    matches = (log.find(cause.clue) if cause.clue else None for cause in deduction.causes)
    pairs = [(cause, match[0] if match else None) for cause, match in zip(deduction.causes, matches, strict=True)]
    return sorted(pairs, key=lambda pair: pair[1] is None)


def _listed(ranked: list[tuple[Cause, str | None]]) -> str:
    lines = [cause.text + (f" The text mentions {code(clue)}." if clue else "") for cause, clue in ranked]
    if len(lines) == 1:
        return f"The usual cause: {lines[0][0].lower()}{lines[0][1:]}"
    numbered = (f"({number}) {line}" for number, line in enumerate(lines, start=1))
    return "\n- ".join(["Possible causes, the likeliest first:", *numbered])


def _patches(causes: list[Cause]) -> tuple[Patch, ...]:
    """A fix is right only for its own cause, so it says which that is."""
    patches = []
    for fix in dict.fromkeys(cause.fix for cause in causes if cause.fix):
        numbers = [f"({number})" for number, cause in enumerate(causes, start=1) if cause.fix == fix]
        purpose = f", for {agreeing(len(numbers), 'cause', 'causes')} {listed(numbers)}" if len(causes) > 1 else ""
        effect = f"{fix.effect} A snippet to adapt{purpose}.".strip()
        patches.append(Patch(title=fix.title, code=f"{fix.snippet}\n", safety=fix.safety, effect=effect))
    return tuple(patches)


@cache
def lesson(rule: str) -> str:
    """A rule's docstring, read from its file: importing the rule would import torch."""
    for path in RULES.glob(f"*/{rule.replace('-', '_')}.py"):
        return ast.get_docstring(ast.parse(path.read_bytes())) or ""
    return ""
