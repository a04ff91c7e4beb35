"""Write the cell that saves the script, launches it, and takes its results back."""

import ast
import re

import torch

from nbguard.live.dataflow import DEFINITIONS
from nbguard.patching.ddp import helpers
from nbguard.patching.ddp.conversion import source_text, with_lightning_options
from nbguard.patching.ddp.names import IMPORTS, bound_by, loaded, read_by_definition
from nbguard.patching.ddp.script import Script, call_text, joined
from nbguard.patching.ddp.training_cell import class_names, trainer_library, value_of
from nbguard.patching.edits import Edit
from nbguard.patching.errors import CannotPatch
from nbguard.source.sites import Site

_WRITER = f'''def NAME(script, helpers):
    """Write both files into a new folder, and import the helpers."""
    import importlib.util, pathlib, sys, tempfile, time

    folder = pathlib.Path(tempfile.mkdtemp(prefix=time.strftime("ddp_%m%d_%H%M_"), dir=".")).resolve()
    (folder / "train.py").write_text(script, encoding="utf-8")
    (folder / "{helpers.MODULE}.py").write_text(helpers, encoding="utf-8")
    spec = importlib.util.spec_from_file_location("{helpers.MODULE}", folder / "{helpers.MODULE}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module'''


def launch_cell(script: Script) -> str:
    parts, ddp = script.cell.parts, script.ddp
    text, helper_text, writer = (script.free_name(f"ddp_{word}") for word in ("script", "helper_code", "write"))
    early, late = _definitions(script)
    states = script.returned_states
    steps = "\n".join(filter(None, [f"{ddp} = {writer}({text}, {helper_text})", *_launching(script)]))
    ending = [
        joined(late, _as_typed),
        joined(parts.again, lambda site: _in_the_kernel(script, site)),
        call_text(f"{ddp}.receive_states", *(f"{name}={name}" for name in states)) if states else "",
    ]
    used = set(re.findall(rf"\b{ddp}\.(\w+)", "\n".join([script.text, steps, *ending])))
    if script.cell.library != "transformers":
        used |= {
            helper
            for kind, helper in (("loader", "DistributedLoader"), ("DataParallel", "DistributedModel"))
            if kind in script.kinds
        }
    blocks = [
        joined([site for site in script.cell.statements if site in (*parts.before, *early)], _as_typed),
        f"{text} = {_literal(script.text)}",
        f"{helper_text} = {_literal(helpers.text_for(used, torch.cuda.device_count()))}",
        f"\n{_WRITER.replace('NAME', writer)}\n",
        steps,
        "\n".join(filter(None, ending)),
        joined(parts.after, _as_typed),
    ]
    header = "".join(re.findall(r"^%%(?:guard|time)\b.*\n", script.cell.source.text, re.MULTILINE))
    return header + "\n\n".join(filter(None, blocks)) + "\n"


def _as_typed(statement: Site) -> str:
    return source_text(statement, [])


def _launching(script: Script) -> list[str]:
    needs, ddp = script.needs, script.ddp
    copied = [
        *needs.definitions,
        *needs.rebuilt,
        *(name for name in needs.settings if not re.search("cuda|torch.device", needs.settings[name])),
    ]
    fingerprint = helpers.module("fingerprints").fingerprint
    prints = {name: fingerprint(name, needs.namespace) for name in copied if name not in needs.changed}
    own = {name for site in script.cell.parts.before for name in bound_by(site)} - set(needs.settings)
    listed = ", ".join(
        f'"{name}": {number}' for name, number in prints.items() if number is not None and name not in own
    )
    sent = [f'"{name}": {name}' for name in needs.sent]
    sent += [f'"state of {name}": {ddp}.state_of({name})' for name in script.sent_states]
    secrets = ", ".join(f'"{name}": {path}' for name, path in needs.secrets.items())
    return [
        call_text(f"{ddp}.require_unchanged", "globals()", f"{{{listed}}}") if listed else "",
        f"{ddp}.send({{{', '.join(sent)}}})"
        if len(", ".join(sent)) < 90
        else f"{ddp}.send({{\n" + "".join(f"    {entry},\n" for entry in sent) + "})",
        f"with {ddp}.gpu_memory_freed():",
        f"    {ddp}.launch({script.ranks}" + f", secrets={{{secrets}}}" * bool(secrets) + ")",
        f"    {ddp}.receive(globals())",
    ]


def _definitions(script: Script) -> tuple[list[Site], list[Site]]:
    """The cell's imports and definitions, which the kernel needs too: before the results load, or else after."""
    early, late, waiting = list[Site](), list[Site](), set[str]()
    simple: dict[str, Site] = {}
    for statement in script.cell.parts.script:
        if isinstance(statement.node, DEFINITIONS):
            reads = read_by_definition(statement, when_called=False)
            early += [] if reads & waiting else [simple[name] for name in sorted(reads & set(simple))]
            (late if reads & waiting else early).append(statement)
            waiting |= bound_by(statement) if reads & waiting else set()
        elif isinstance(statement.node, IMPORTS):
            early.append(statement)
        elif isinstance(statement.node, ast.Assign) and not loaded(statement) - {"torch", "float"}:
            simple |= dict.fromkeys(bound_by(statement), statement)
        else:
            waiting |= bound_by(statement)
    return early, late


def _in_the_kernel(script: Script, statement: Site) -> str:
    """A statement that makes a trainer, for later cells to use on one GPU if it refuses to use more."""
    changes: list[Edit] = []
    for call in script.trainers_made_by(statement):
        made, strategy = value_of(call.at(call.node.func)), call.argument("strategy")
        if trainer_library(made) == "lightning" and (script.gpus > 1 or strategy):
            if statement.contains(call):
                changes += with_lightning_options(call, "devices=1", '| {"devices": 1, "strategy": "auto"}')
            elif strategy and value_of(strategy) == "dp":
                raise CannotPatch('A function makes the trainer with `strategy="dp"`. Take that argument out first.')
        elif any(name.startswith("trl.") for name in class_names(made)) and script.gpus > 1:
            return _on_one_gpu(script, statement)
    return source_text(statement, changes)


def _on_one_gpu(script: Script, statement: Site) -> str:
    patching = f"with {script.ddp}.one_gpu():  # this trainer refuses DataParallel\n"
    return patching + "\n".join(f"    {line}" if line else line for line in source_text(statement, []).split("\n"))


def _literal(text: str) -> str:
    """A string literal in which the text reads as it will in its file."""
    for quotes in ("'''", '"""'):
        if quotes not in text:
            return f"r{quotes}{text}{quotes}"
    return "'''" + text.replace("\\", "\\\\").replace("'''", r"\'\'\'") + "'''"
