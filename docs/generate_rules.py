"""Write docs/rules.md from the rules' docstrings: `make docs`."""

import importlib
import inspect
from itertools import groupby
from pathlib import Path

from nbguard.engine import Rule, rules

PAGE = Path(__file__).with_name("rules.md")
OPENING = """# Rules

Each rule knows one cause. Its name is a finding's `rule`, and `%nbguard explain NAME` shows the same lesson in a
notebook. `make docs` writes this page from the docstrings in `nbguard/rules/`.
"""


def family_of(rule: Rule) -> str:
    return rule.check.__module__.split(".")[2]


def reference() -> str:
    ordered = sorted(rules(), key=lambda rule: (family_of(rule), rule.name))
    contents, sections = ["| Family | Covers | Rules |", "|---|---|---|"], []
    for family, group in groupby(ordered, family_of):
        members, title = list(group), family.replace("_", "-").capitalize()
        summary = inspect.getdoc(importlib.import_module(f"nbguard.rules.{family}"))
        contents.append(f"| [{title}](#{title.lower()}) | {summary} | {len(members)} |")
        sections += [f"## {title}", *(f"### `{rule.name}`\n\n{rule.lesson}" for rule in members)]
    return "\n\n".join([OPENING.rstrip(), "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
