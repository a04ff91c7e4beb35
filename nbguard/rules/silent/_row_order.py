"""Follow what a loop gathers from its batches, to where it is matched with rows that never went through the loader."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbguard.analysis.code_search import CodeSearch
from nbguard.analysis.run.training import definition_of, statements_in
from nbguard.live.dataflow import (
    DEFINITIONS,
    GROWS,
    Write,
    argument_for,
    assigns,
    base_name,
    binds,
    depended_on,
    header_of,
    last_write,
    looped,
    own_names,
    parameter_names,
    reaching,
    reads,
    returned_by,
    writes,
)
from nbguard.live.kinds import is_a, is_arrow, is_tensor
from nbguard.live.objects import is_users
from nbguard.live.tensor_calls import CASTS, COPIES, MOVES, is_function_call, other_arguments
from nbguard.live.values import PLAIN, UNKNOWN
from nbguard.scene.record import Pass
from nbguard.scene.scene import Scene
from nbguard.source.sites import FUNCTIONS, Site, called_name

_KEEPS_ORDER = (
    *(*MOVES, *CASTS, *COPIES, "numpy", "tolist", "to_numpy", "astype", "copy", "array", "asarray", "tensor", "list"),
    *("cat", "concat", "concatenate", "vstack", "hstack", "flatten", "ravel", "squeeze", "reshape", "view"),
    *("argmax", "sigmoid", "softmax", "round", "exp", "expm1", "clip", "reset_index"),
    *("int", "float", "item", "log1p", "Series"),
)
_JOINS = ("cat", "concat", "concatenate", "vstack", "hstack")
_FILLERS = ("range", "arange", "linspace", "empty", "zeros", "ones", "full", "empty_like", "zeros_like")
_LABELS = ("targets", "labels", "y", "ids")
_TABLES = ("pandas.DataFrame", "pandas.Series")
_Variable = tuple[Site | None, str]  # with its function, unless it is a global


@dataclass(frozen=True)
class Match:
    statement: Site
    predictions: Site
    rows: Site
    is_written: bool


class Gathering:
    """One pass over a loader, by the user's statements that led to it. The last of those is or holds its loop."""

    def __init__(self, scene: Scene, one: Pass, path: list[Site]) -> None:
        self.scene, self.one, self.path = scene, one, path
        self._model_calls = {site for calls in one.calls for site in statements_in(scene, calls.stack)}

    @cached_property
    def loop(self) -> Site | None:
        """A `for` statement, or a list comprehension that is the only one in its statement."""
        if isinstance(self.path[-1].node, ast.For):
            return self.path[-1]
        found = header_of(self.path[-1], (ast.ListComp, ast.GeneratorExp))
        return found[0] if len(found) == 1 and len(found[0].node.generators) == 1 else None

    @property
    def loader(self) -> Site | None:
        """What the loop runs over, as the outermost caller spells it."""
        if self.loop is None:
            return None
        site = looped(self.loop.at(getattr(self.loop.node, "generators", [self.loop.node])[0]))[1]
        for statement in reversed(self.path[:-1]):
            function = site.scope
            if not isinstance(function.node, FUNCTIONS) or site.text not in parameter_names(function.node):
                break
            call = self._only_call(statement, function)
            given = argument_for(call, function, site.text) if call and not last_write(site) else None
            if given is None:
                break
            site = given
        return site

    def _only_call(self, statement: Site, function: Site) -> Site | None:
        """The record has whole statements, so it cannot tell two calls in one of them apart."""
        tracer = self.scene.tracer
        calls = [call for call in header_of(statement) if tracer.function_of(tracer.called(call)) == function]
        return calls[0] if len(calls) == 1 else None

    def matches(self) -> Iterator[Match]:
        for match in self._candidates if self.loop else ():
            if gathered := self._list_behind(match.predictions):
                own = [one for one in self._candidates if self._list_behind(one.predictions) == gathered]
                stores = [one for one in own if one.is_written]
                is_table = self._is_table(match.rows, stores) if match.is_written else self._is_column(match.rows)
                if is_table and not _variables(match.rows) & self._touched({one.statement for one in stores}):
                    yield match

    @cached_property
    def _candidates(self) -> list[Match]:
        """The pairs that the code compares or stores row by row, after the loop."""
        found = []
        for scope in dict.fromkeys(site.scope for site in self.path):
            for site in scope.find((ast.Assign, ast.AugAssign, ast.Call, ast.Compare), nested=False):
                if not (self.loop and self.loop.contains(site)):
                    found += [Match(site.statement, *pair) for pair in self._pairs(site)]
        return found

    def _pairs(self, site: Site) -> Iterator[tuple[Site, Site, bool]]:
        match site.node:
            case (
                ast.Assign(targets=[ast.Subscript() | ast.Attribute() as to])
                | ast.AugAssign(target=ast.Subscript() as to)
            ):
                yield site.at(site.node.value), site.at(to), True
            case ast.Call(args=[ast.Dict(values=values)]) if called_name(site.node) == "DataFrame":
                yield from ((site.at(a), site.at(b), False) for a in values for b in values if a is not b)
            case _ if compared := self._compared(site):
                yield compared[0], compared[1], False
                yield compared[1], compared[0], False

    def _compared(self, site: Site, *, follows: bool = True) -> tuple[Site, Site] | None:
        """The two sides of `==`, of a metric of scikit-learn's, or of the user's function around one of these."""
        if isinstance(site.node, ast.Compare):
            is_equality = [type(op) for op in site.node.ops] == [ast.Eq]
            return (site.at(site.node.left), site.at(site.node.comparators[0])) if is_equality else None
        called = self.scene.tracer.called(site) if isinstance(site.node, ast.Call) else None
        sides: list[Site | None] = []
        if is_a(called, "builtins.function") and str(called.__module__).startswith("sklearn.metrics._"):
            sides = [site.argument("y_true", 0), site.argument("y_pred", 1) or site.argument("y_score")]
        elif follows and is_a(called, "builtins.function") and (function := self.scene.tracer.function_of(called)):
            inner = (self._compared(one, follows=False) for one in function.find((ast.Call, ast.Compare)))
            names = [_in_order(side) for side in next(filter(None, inner), ())]
            given = [name for name in names if name.text in parameter_names(function.node) and not reaching(name)]
            sides = [argument_for(site, function, name.text) for name in given]
        return (sides[0], sides[1]) if len(sides) == 2 and sides[0] and sides[1] else None

    def _list_behind(self, site: Site, depth: int = 0) -> Site | None:
        """Where the list starts that the loop fills with the model's outputs, if an expression has their order."""
        tracer, loop = self.scene.tracer, self.loop
        site = _in_order(site, loop)
        if depth > 8 or loop is None:
            return None
        if site == loop:
            item = site.at(site.node.elt)
            calls_model = site.statement in self._model_calls and any(map(self._may_run_model, item.find(ast.Call)))
            return site if calls_model and not _is_record(item) else None
        if isinstance(site.node, ast.Call):
            function = tracer.function_of(tracer.called(site)) if site.statement in self.path else None
            results = returned_by(function) if function and self._only_call(site.statement, function) else []
            return self._list_behind(results[0], depth + 1) if len(results) == 1 else None
        found = reaching(site) if isinstance(site.node, ast.Name) else []
        if len(found) == 1 and (value := tracer.assigned(site)):
            statement = found[0].target.statement
            is_this_pass = statement in self.path and self._only_call(statement, value.scope)
            return self._list_behind(value, depth + 1) if value.scope == site.scope or is_this_pass else None
        if len(found) != 2 or not loop.contains(found[0].target):
            return None
        added, start = _added_by(found[0]), found[1].value
        if not (added and start and _is_empty(start)) or _is_record(added):
            return None
        return start if (self._model_calls - set(self.path)).intersection(depended_on(added)) else None

    def _may_run_model(self, call: Site) -> bool:
        called = self.scene.tracer.called(call)
        is_local = called is UNKNOWN and isinstance(call.node.func, ast.Name)
        return is_local or is_a(called, "torch.Module") or self.scene.tracer.function_of(called) is not None

    def _is_table(self, rows: Site, stores: list[Match]) -> bool:
        """Whether a target has rows with an order of their own. `stores` are all those of the same predictions."""
        holder = _holder(rows)
        target, written = self.scene.value(holder), self.scene.value(rows)
        others = [one for one in self._candidates if one.is_written and one not in stores]
        if written is not UNKNOWN and _length(written) != self.one.shuffled_rows:
            return False
        if is_a(target, "pandas.DataFrame"):
            made = definition_of(self.scene, holder)
            if called_name(made.node) == "DataFrame" and made.argument("data", 0) is None:
                given = (one.predictions for one in others if _holder(one.rows).text == holder.text)
                return any(self._is_column(column) and not reads(column) & reads(holder) for column in given)
            return len(target.columns) > len(stores) and len(target) >= self.one.shuffled_rows
        if not isinstance(rows.node, ast.Subscript):
            return False
        index = rows.at(rows.node.slice)
        if any(
            isinstance(o.rows.node, ast.Subscript) and o.rows.at(o.rows.node.slice).text == index.text for o in others
        ):
            return False  # the labels may be stored in the same order
        return is_a(target, "numpy.ndarray") and is_a(self.scene.value(index), "numpy.ndarray", "pandas.Index")

    def _is_column(self, site: Site) -> bool:
        """Whether an expression has a value for each of the loader's rows, so that their order matters."""
        site = _in_order(site)
        value = self.scene.value(site)
        if value is UNKNOWN:
            return self._reads_table(site)
        owner = self.scene.value(site.at(site.node.value)) if isinstance(site.node, ast.Attribute) else None
        if is_users(type(owner)) and not (is_a(owner, "torch.Dataset") and site.node.attr in _LABELS):
            return False  # the object may have noted the rows as they passed
        made = definition_of(self.scene, site)
        if _is_empty(made) or called_name(_in_order(made).node) in _FILLERS:
            return False  # a counter, or filled by who knows what
        return _length(value) == self.one.shuffled_rows and _varies(value)

    def _reads_table(self, site: Site) -> bool:
        """Whether an expression whose value is unknown, as in a function that has returned, takes a table's column."""
        is_whole = False
        for _ in range(10):
            site = _in_order(site)
            if is_a(value := self.scene.value(site), "pandas.DataFrame") or is_arrow(value):
                return is_whole
            if isinstance(site.node, ast.Attribute):
                is_whole |= site.node.attr != "values"
            elif isinstance(site.node, ast.Subscript):
                if not (is_whole or type(self.scene.value(site.at(site.node.slice))) in (str, list)):
                    return False
                is_whole = True
            else:
                site = definition_of(self.scene, site)
                continue
            site = site.at(site.node.value)
        return False

    def _touched(self, spared: set[Site]) -> set[_Variable]:
        """Every variable and function that may hold or give anything from a batch, but for these statements."""
        scene = self.scene
        loops = {site.statement for one in scene.record.passes if (site := scene.site_of(one.stack))}
        statements = [site for site in scene.shared(CodeSearch).find(ast.stmt) if site not in spared]
        touched: set[_Variable] = {(None, name) for name in scene.shared(_filled_elsewhere)}
        while True:
            size = len(touched)
            for statement in statements:
                parts = [part for part in header_of(statement, ast.expr) if part.parent == statement]
                if any(loop.contains(statement) for loop in loops) or any(_variables(p) & touched for p in parts):
                    touched |= self._set_by(statement, parts, touched)
            if len(touched) == size:
                return touched

    def _set_by(self, statement: Site, parts: list[Site], touched: set[_Variable]) -> set[_Variable]:
        names = {name for part in parts for name in writes(part)}
        found = {_variable(statement, name) for name in names}
        if isinstance(statement.node, ast.Return) or statement.find(ast.Yield):
            found.add(_variable(statement.scope, getattr(statement.scope.node, "name", "")))
        for call in header_of(statement):
            if call.receiver and call.parent == statement and isinstance(statement.node, ast.Expr):
                found |= set() if is_function_call(call) else _variables(call.receiver)  # it may keep what it is given
            function = self.scene.tracer.function_of(self.scene.tracer.called(call))
            if function is None:
                continue
            for name in parameter_names(function.node):
                given = argument_for(call, function, name)
                if given and _variables(given) & touched:
                    found.add((function, name))
                elif given and (function, name) in touched and _is_filled(function, name):
                    found |= _variables(given)
        return found


def _filled_elsewhere(scene: Scene) -> set[str]:
    """The globals that earlier cells made from a loader, and those to which a function such as a hook adds."""
    if scene.cell is None:
        return set()
    found, again = set[str](), {scene.cell.root.at(node).text for node in scene.cell.tree.body}
    sources = scene.notebook.cells_before(scene.cell)
    for statement in (source.root.at(node) for source in sources for node in source.tree.body):
        if statement.text not in again:
            inputs = {name for scope, name in _variables(statement) if scope is None}
            if inputs & found or statement.calls("DataLoader"):
                found |= assigns(statement, GROWS)
            else:
                found -= assigns(statement) if isinstance(statement.node, DEFINITIONS) else binds(statement)
    for function in (site for source in (*sources, scene.cell) for site in source.root.find((*FUNCTIONS, ast.Lambda))):
        grown = {base_name(call.receiver.node) for call in function.calls(*GROWS) if call.receiver}
        found |= {name for name in grown - own_names(function) if name}
    return found


def _is_filled(function: Site, parameter: str) -> bool:
    calls = [site.node.value for site in function.find(ast.Expr) if isinstance(site.node.value, ast.Call)]
    methods = [name for call in calls if (name := called_name(call))]
    return any(parameter in assigns(function.at(statement), methods) for statement in function.node.body)


def _variable(site: Site, name: str) -> _Variable:
    scope = site.scope
    while isinstance(scope.node, FUNCTIONS) and name not in own_names(scope):
        scope = scope.scope
    return scope if isinstance(scope.node, FUNCTIONS) else None, name


def _variables(site: Site) -> set[_Variable]:
    """Those that some code mentions, but not a loader of which it only takes the dataset."""
    names = (name for name in site.find(ast.Name) if getattr(name.source.parents[name.node], "attr", "") != "dataset")
    return {_variable(name, name.text) for name in names}


def _holder(target: Site) -> Site:
    """`df` for `df["a"]` and `df.loc[rows, "a"]`."""
    holder = target.at(target.node.value)
    return holder.at(holder.node.value) if getattr(holder.node, "attr", "") in ("loc", "iloc") else holder


def _length(value: Any) -> int | None:
    is_array = is_tensor(value) or is_a(value, "numpy.ndarray", "pandas.Index", "pandas.ExtensionArray", *_TABLES)
    return len(value) if type(value) is list or (is_array and value.ndim) else None


def _varies(column: Any) -> bool:
    if is_tensor(column):
        return bool((column != column[:1]).any())
    items = column if type(column) is list else np.asarray(column).ravel()
    return len({item for item in items if type(item) in PLAIN or isinstance(item, np.generic)}) > 1


def _is_empty(site: Site) -> bool:
    return site.text in ("list()", "torch.Tensor()") or _in_order(site).text == "[]"


def _is_record(item: Site) -> bool:
    """Whether what is gathered may have its label or id with it."""
    return isinstance(_in_order(item).node, ast.Tuple | ast.List | ast.Dict) or bool(item.calls("zip", "dict"))


def _added_by(write: Write) -> Site | None:
    """`new` in `found.append(new)`, `found = np.append(found, new)` and `found = torch.cat((found, new))`."""
    if write.how == "add" or write.value is None:
        return write.value
    name, parts = called_name(write.value.node), getattr(write.value.node, "args", [])
    parts = parts[:2] if name == "append" else getattr(parts[0], "elts", []) if name in _JOINS and parts else []
    is_at_end = write.how == "set" and len(parts) == 2 and getattr(parts[0], "id", None) == write.target.text
    return write.value.at(parts[1]) if is_at_end else None


def _in_order(site: Site, until: Site | None = None) -> Site:
    """`scores` for `np.concatenate(scores)[:, 1] > 0.5`: what is left without the steps that keep each row's place."""
    inner: Site | None = None
    match site.node:
        case ast.Call() if called_name(site.node) in ("inverse_transform", "where") and site.node.args:
            is_choice = called_name(site.node) != "where" or (is_function_call(site) and len(site.node.args) == 3)
            inner = site.argument(None, 0) if is_choice else None
        case ast.Call() if called_name(site.node) in _KEEPS_ORDER:
            if called_name(site.node) == "argmax" and not other_arguments(site):
                return site  # over all rows
            inner = site.argument(None, 0) if is_function_call(site) else site.receiver
        case ast.Compare(left=left, comparators=[ast.Constant()]) | ast.BinOp(left=left, op=ast.Div()):
            inner = site.at(left)
        case ast.Subscript(slice=ast.Tuple(elts=[ast.Slice(lower=None, upper=None, step=None), _])):
            inner = site.at(site.node.value)
        case ast.ListComp(generators=[ast.comprehension(target=ast.Name(id=item), iter=items, ifs=[])], elt=entry):
            if until and site != until and item in reads(site.at(entry)) and not _is_record(site.at(entry)):
                inner = site.at(items)  # `[names[index] for index in predictions]`
    return _in_order(inner, until) if inner else site
