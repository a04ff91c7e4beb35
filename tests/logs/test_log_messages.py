"""Each known message, in the words of the torch or transformers that printed it, and the cause that it puts first."""

import ast
from pathlib import Path

import pytest

from nbguard import engine
from nbguard.logs import deductions, diagnose_text
from nbguard.logs.findings import lesson, messages
from nbguard.logs.log import Log

MESSAGES = [
    tuple(line.replace("\\n", "\n").split(" | ", 1))
    for line in (Path(__file__).with_name("samples") / "messages.txt").read_text(encoding="utf-8").splitlines()
]


def cited_rules():
    for path in Path(deductions.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Cause":
                yield node.args[0].value if isinstance(node.args[0], ast.Constant) else None


@pytest.mark.parametrize(("rule", "text"), MESSAGES, ids=[rule for rule, _ in MESSAGES])
def test_a_message_puts_its_likeliest_cause_first(rule, text):
    (finding,) = diagnose_text(text).findings
    assert finding.rule == rule
    for patch in finding.patches:
        compile(f"def snippet():\n    {patch.code.replace(chr(10), chr(10) + '    ')}", "<snippet>", "exec")


def test_every_pattern_has_a_sample():
    logs = [Log(text) for _, text in MESSAGES]
    patterns = [pattern for message in messages() for pattern in message.patterns]
    assert [pattern for pattern in patterns if not any(log.find(pattern) for log in logs)] == []


def test_every_cited_rule_exists_and_lends_its_lesson():
    lessons = {rule.name: rule.lesson for rule in engine.rules()}
    cited = set(filter(None, cited_rules()))
    assert cited and cited - set(lessons) == set()
    assert all(lesson(rule) == lessons[rule] for rule in cited)
