"""Find the user's own loops that may train a model, and make a step of each."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Any

from torch import nn

from nbguard import trial
from nbguard.live.dataflow import argument_for, binds, parameter_names, reads
from nbguard.live.kinds import is_a, unwrapped
from nbguard.live.notebook import Notebook
from nbguard.live.values import UNKNOWN, evaluate
from nbguard.source.sites import FUNCTIONS, Site, called_name
from nbguard.watch.comparing.loop import BATCH, GPUS, LOOPS, Loop
from nbguard.watch.comparing.steps import Step, with_tensors

MOST_LOOPS = 3
_MODEL_NAMES = ("model", "net", "network")
_MODES = {"train", "eval"}
_CHOOSING_LAYERS = {  # all else that a statement which sets modes may call
    *("apply", "modules", "named_modules", "children", "named_children", "parameters", "requires_grad_"),
    *("isinstance", "hasattr", "getattr", "type", "find", "startswith", "endswith", "lower", "any", "enumerate"),
    *("list", "len", "range", "print"),
}


def own_loops(model: nn.Module, loader: Any, notebook: Notebook) -> Iterator[Step]:
    """The loops that may train this model: the newest first, and those over this loader before any others."""
    every = [Loop(site) for source in notebook.user_sources() for site in reversed(source.root.find(LOOPS))]
    loops = {
        loop: parts
        for loop in every
        if loop.fetches or not loop.only_counts
        if (parts := _training_code(loop.site, notebook))
    }
    over_loader, others = [], []
    for loop, reached in loops.items():
        variables = _variables(loop.site, model, notebook)
        is_outer = any(inner is not loop and part.contains(inner.site) for part in reached for inner in loops)
        if is_outer and loop.only_counts:  # over epochs, with a look at one batch in each
            continue
        if any(evaluate(site.node, variables) is loader for site in _sources(loop, notebook)):
            over_loader.append((loop, variables))
        elif not is_outer:
            others.append((loop, variables))  # and not a loop over folds or settings, with the real one inside
    device = loader.device if is_a(loader, "accelerate.DataLoaderAdapter") else None  # to which it moves each batch
    for loop, variables in (over_loader + others)[:MOST_LOOPS]:
        try:
            step = _step(loop, variables, model, notebook, device)
        except SyntaxError:  # such as an `await`
            continue
        yield step


def _step(loop: Loop, variables: dict[str, Any], model: nn.Module, notebook: Notebook, device: Any) -> Step:
    forwards = (call for call in loop.site.calls("forward") if call.receiver)
    direct = [call for call in forwards if _is_model(call.receiver, model, variables)]
    statements, modes = loop.one_round(direct), _setting_modes(loop, variables, model, notebook)
    names = {node.id for part in (*modes, *statements) for node in ast.walk(part) if isinstance(node, ast.Name)}
    known = {name: variables[name] for name in names if variables.get(name, UNKNOWN) is not UNKNOWN}
    run = partial(_loop_step, model, [_compiled([mode]) for mode in modes], known, device)
    step = Step(partial(run, _compiled(statements)), loop.site, known)
    if not loop.gpu_counts:
        return step
    counting = _compiled(loop.one_round(direct, counts_gpus=True))
    return replace(step, counting_gpus=replace(step, run=partial(run, counting)))


def _is_model(site: Site | None, model: nn.Module, variables: dict[str, Any]) -> bool:
    return site is not None and unwrapped(evaluate(site.node, variables)) is unwrapped(model)


def _compiled(statements: list[ast.stmt]) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Module(statements, [])), "<trial>", "exec", dont_inherit=True)


def _loop_step(
    model: nn.Module,
    modes: Sequence[CodeType],
    variables: dict[str, Any],
    device: Any,
    code: CodeType,
    batch: Any,
    gpus: int,
    _: object,
) -> None:
    for mode in modes:
        with contextlib.suppress(Exception):  # from the user's code, which may name a variable that is gone
            trial.execute(mode, dict(variables))
    if not any(layer.training for layer in unwrapped(model).modules()):
        model.train()
    batch = batch if device is None else with_tensors(lambda tensor: tensor.to(device), batch)
    trial.execute(code, {**variables, BATCH: batch, GPUS: gpus})


def _setting_modes(loop: Loop, variables: dict[str, Any], model: nn.Module, notebook: Notebook) -> list[ast.stmt]:
    """Such as `model.backbone.eval()` at the top of each epoch. Validation has since wiped out what they set."""
    found: list[ast.stmt] = []
    for statement in loop.earlier_statements:
        node = statement.node
        call = statement.at(node.value) if isinstance(node, ast.Expr) else None
        if call and called_name(call.node) == "train" and _is_model(call.receiver, model, variables):
            found = []
        elif isinstance(node, ast.Expr | ast.For | ast.If) and _only_sets_modes(statement, variables, notebook):
            found.append(node)
    return found


def _only_sets_modes(statement: Site, variables: dict[str, Any], notebook: Notebook) -> bool:
    named = (reads(statement) | {called_name(call.node) for call in statement.find(ast.Call)}) - _MODES
    defined = (site for name in reads(statement) for site in notebook.definitions(variables.get(name)))
    helpers = [site for site in defined if site.node.name in named]
    called = {called_name(call.node) for part in (statement, *helpers) for call in part.find(ast.Call)}
    if not called & _MODES or called - _MODES - _CHOOSING_LAYERS - {site.node.name for site in helpers}:
        return False
    receivers = (call.receiver for part in (statement, *helpers) for call in part.calls(*_MODES))
    owners = [receiver and evaluate(receiver.node, variables) for receiver in receivers]
    return all(owner is UNKNOWN or isinstance(owner, nn.Module) for owner in owners)  # and not `trainer.train()`


def _training_code(code: Site, notebook: Notebook, depth: int = 2) -> list[Site]:
    """Some code and the user's functions through which it reaches `backward`; nothing if it does not."""
    named = (code.source.globals.get(name) for name in reads(code) if depth)
    called = {called_name(call.node) for call in code.find(ast.Call)}
    helpers = (site for value in named for site in notebook.definitions(value) if site.node.name in called)
    reached = [part for helper in helpers for part in _training_code(helper, notebook, depth - 1)]
    return [code, *reached] if reached or "backward" in called else []


def _variables(loop: Site, model: nn.Module, notebook: Notebook) -> dict[str, Any]:
    """The globals, with a function's arguments as its last caller gave them, or else by their names or defaults."""
    function, variables = loop.scope, dict(loop.source.globals)
    if not isinstance(function.node, FUNCTIONS):
        return variables
    calls = (call for cell in reversed(notebook.cells) for call in reversed(cell.root.calls(function.node.name)))
    call, spec = next(calls, None), function.node.args
    defaults = dict(zip(reversed([*spec.posonlyargs, *spec.args]), reversed(spec.defaults), strict=False))
    defaults |= {arg: node for arg, node in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if node}
    for name in parameter_names(function.node):
        given = call and argument_for(call, function, name)
        default = next((node for arg, node in defaults.items() if arg.arg == name), None)
        if given:
            value = evaluate(given.node, notebook.namespace, notebook)
        else:
            value = UNKNOWN if default is None else evaluate(default, variables, notebook)
        named = [notebook.namespace.get(read) for read in reads(given)] if given else []
        is_made_from_model = value is UNKNOWN and any(unwrapped(one) is unwrapped(model) for one in named)
        value = notebook.namespace.get(name, UNKNOWN) if value is UNKNOWN else value
        is_another_of_its_kind = type(unwrapped(value)) is type(unwrapped(model)) or value is UNKNOWN
        variables[name] = model if is_made_from_model or (is_another_of_its_kind and name in _MODEL_NAMES) else value
    return variables


def _sources(loop: Loop, notebook: Notebook) -> list[Site]:
    """The expressions among which its loader is."""
    if not loop.fetches:
        return [loop.items[0]]
    iterator = loop.site.at(loop.fetches[0].node.args[0])
    made = [site for site in loop.site.scope.find(ast.Assign, nested=False) if iterator.text in binds(site)]
    if not made and (earlier := notebook.earlier_binding(iterator.text, loop.site.source)):
        made = [earlier.statement]
    return [name for site in (iterator, *made) for name in site.find(ast.Name)]
