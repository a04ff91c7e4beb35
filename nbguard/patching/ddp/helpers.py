"""The file of helpers that goes with each script: the files of `assets/` joined, without what is not used."""

import ast
import functools
import importlib
import re
import sys
from pathlib import Path
from typing import Any

MODULE = "ddp_helpers"
ASSETS = Path(__file__).with_name("assets")
SECTIONS = {  # a heading, and its files in order
    "": ("run_state",),
    "# In the script": (
        "starting", "loaders", "models", "gradients", "batch_shares", "trainers", "rank_0", "exchange", "finishing",
    ),
    "# In both": ("states", "pickling"),
    "# In the notebook": ("fingerprints", "sending", "gpu_memory", "launching", "receiving"),
}  # fmt: skip
_DOCSTRING = '''"""What train.py and its notebook need in order to train with DistributedDataParallel.

Every rank runs the same code and holds the same variables. They share out the loading and the model's work.
"""'''


def module(name: str) -> Any:
    """One file of `assets/`, for what nbguard has to do in the same way as the script."""
    return importlib.import_module(f"{__package__}.assets.{name}")


def joined_text() -> str:
    """All the files as one module. Their docstrings, and their imports of each other, are left out."""
    imports, blocks = list[ast.Import | ast.ImportFrom](), list[str]()
    for heading, names in SECTIONS.items():
        blocks += [heading] * bool(heading)
        for name in names:
            text = (ASSETS / f"{name}.py").read_text(encoding="utf-8")
            found = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
            imports += [node for node in found if not getattr(node, "level", 0)]
            blocks.append("\n".join(text.split("\n")[found[-1].end_lineno :]).strip())
    text = f"{_DOCSTRING}\n\n{_merged(imports)}"
    for block in blocks:
        is_at_definition = text.rpartition("\n")[2].startswith(" ") or block.startswith(("def ", "class ", "@"))
        text += "\n" * (3 if is_at_definition else 2) + block
    return text + "\n"


def _merged(imports: list[ast.Import | ast.ImportFrom]) -> str:
    """Each import once, in isort's order."""
    names: dict[tuple[bool, str], set[str]] = {}
    for node in imports:
        for alias in node.names:
            key = (True, node.module or "") if isinstance(node, ast.ImportFrom) else (False, alias.name)
            names.setdefault(key, set()).add(ast.unparse(alias))
    standard, others = list[str](), list[str]()
    for (is_from, source), imported in sorted(names.items()):
        group = standard if source.partition(".")[0] in sys.stdlib_module_names else others
        group.append(f"from {source} " * is_from + f"import {', '.join(sorted(imported))}")
    return "\n".join([*standard, "", *others])


@functools.cache
def _statements() -> list[tuple[ast.stmt, str]]:
    """Each top-level statement, with its text and the blank lines and comments ahead of it."""
    text = joined_text()
    lines, found, start = text.splitlines(keepends=True), [], 0
    for node in ast.parse(text).body:
        found.append((node, "".join(lines[start : node.end_lineno])))
        start = node.end_lineno or start
    return found


def _mentions(node: ast.stmt) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def text_for(used: set[str], gpus: int) -> str:
    """The helpers with these names, and all that they need."""
    definitions = {node.name: node for node, _ in _statements() if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    needed = used.union(*(_mentions(node) for node, _ in _statements() if isinstance(node, ast.Assign)))
    pending = list(needed & set(definitions))
    while pending:
        new = _mentions(definitions[pending.pop()]) - needed
        needed |= new
        pending += new & set(definitions)
    pieces = []
    for node, text in _statements():
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias for alias in node.names if (alias.asname or alias.name) in needed]
            kept = ast.ImportFrom(node.module, names, 0) if isinstance(node, ast.ImportFrom) else ast.Import(names)
            pieces.append("\n" * text.startswith("\n") + (f"{ast.unparse(kept)}\n" if names else ""))
        elif getattr(node, "name", None) in needed or not hasattr(node, "name"):
            pieces.append(text)
        else:
            pieces += re.findall(r"\A\n+# .*\n", text)  # a heading stays
    return re.sub(r"\n{4,}", "\n\n\n", "".join(pieces)).replace("NOTEBOOK_GPUS = 0", f"NOTEBOOK_GPUS = {gpus}")
