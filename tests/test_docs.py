"""The README's samples run as it says, and the manual matches the code."""

import re
import runpy
from pathlib import Path

import pytest

import nbguard
from tests.harness import in_own_kernel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)


@in_own_kernel()
def test_the_readme_samples_give_the_output_that_follows_them(session):
    blocks = BLOCK.findall(PAGES[0].read_text(encoding="utf-8"))
    compared = 0
    for (language, source), (next_language, expected) in zip(blocks, [*blocks[1:], (None, "")], strict=True):
        if language == "python" and next_language == "text":
            session.run(source)
            assert expected.strip() in re.sub(r"\x1b\[[\d;]*m", "", session.output)
            compared += 1
        elif language == "python":
            session.must(source)
    assert compared == 2
    session.must(nbguard.last_report().findings[0].patches[0].code)


def test_the_rule_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_rules.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["reference"](), "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    commands = [f"%nbguard {path.stem}" for path in (ROOT / "nbguard" / "magics" / "commands").glob("[a-z]*.py")]
    assert commands
    assert [name for name in (*nbguard.__all__, *commands) if name not in reference] == []
