"""One of the user's loops as syntax: where its batch comes from, and the code for a single round of it."""

import ast
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from nbguard.live.dataflow import PROGRESS_BARS, binds, last_write, reads
from nbguard.source.sites import FUNCTIONS, SCOPES, Site, called_name

BATCH, GPUS = "__batch__", "__gpus__"  # variables of a round's code
LOOPS = (ast.For, ast.While)
_WRAPPERS = ("enumerate", *PROGRESS_BARS)
_GPU_COUNT = re.compile(
    r"""([\w.]*[._]|\w+\[["'])?((n|num)_?(gpu|device)s?|(gpu|device)s?_?(count|num))(\(\)|["']\])?"""
    r"|len\(([\w.]*[._])?(gpus|devices|(gpu|device)_?(ids|list))\)",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Loop:
    site: Site

    @cached_property
    def items(self) -> tuple[Site, list[int]]:
        """What it reads, seen through progress bars and their variables; and where each `enumerate` starts."""
        if not isinstance(self.site.node, ast.For):
            return self.site, []
        site, starts = self.site.at(self.site.node.iter), list[int]()
        while True:
            write = last_write(site) if isinstance(site.node, ast.Name) else None
            if write and write.how == "set" and write.value and called_name(write.value.node) in _WRAPPERS:
                site = write.value
            if called_name(site.node) not in _WRAPPERS or not site.node.args:
                return site, starts
            starts += [_whole_number(site.argument("start", 1))] * (called_name(site.node) == "enumerate")
            site = site.at(site.node.args[0])

    @property
    def only_counts(self) -> bool:
        return isinstance(self.site.node, ast.While) or called_name(self.items[0].node) in ("range", "trange")

    @cached_property
    def fetches(self) -> list[Site]:
        """Each `next(batches)`, in a loop that only counts and takes its batch from one iterator in every round."""
        loop = self.site
        calls = (call for call in loop.calls("next", nested=False) if call.node.args and call.enclosing(LOOPS) == loop)
        found = [call for call in calls if not call.receiver and not _is_from_model(call.node.args[0])]
        is_one = len({ast.dump(call.node.args[0]) for call in found}) == 1
        is_each_round = any(call.enclosing((ast.If, *LOOPS)) == loop for call in found)
        return found if is_one and is_each_round and self.only_counts else []

    @cached_property
    def gpu_counts(self) -> list[Site]:
        """Where it reads the number of GPUs."""
        return list(filter(_is_gpu_count, self.site.find((ast.Name, ast.Attribute, ast.Subscript, ast.Call))))

    @property
    def earlier_statements(self) -> list[Site]:
        """Those that run before it in its own function or cell, in order."""
        around = takewhile(lambda site: not isinstance(site.node, SCOPES), (self.site, *self.site.ancestors()))
        statements = [site for site in around if isinstance(site.node, ast.stmt)]
        return [earlier for site in reversed(statements) for earlier in site.block[: site.block.index(site)]]

    def one_round(self, forwards: Sequence[Site], *, counts_gpus: bool = False) -> list[ast.stmt]:
        """The loop over a single batch. `forwards` are its `model.forward(…)`, which become `model(…)`."""
        loop = self.site
        changes = {id(call.node): ast.Name(BATCH, ast.Load()) for call in self.fetches}
        changes |= {id(site.node): ast.Name(GPUS, ast.Load()) for site in self.gpu_counts if counts_gpus}
        changes |= {id(call.node.func): call.node.func.value for call in forwards}
        body = [node for node in loop.node.body if not _is_way_out(loop.at(node))] or [ast.Pass()]
        target = loop.node.target if isinstance(loop.node, ast.For) else ast.Name("__round__", ast.Store())
        item = str(_first_count(self.items[0])) if self.fetches else BATCH
        for start in reversed(self.items[1]):
            item = f"({start}, {item})"
        rounds = ast.parse(f"[{item}]", mode="eval").body
        one_round = ast.For(copy.deepcopy(target), rounds, copy.deepcopy(body, changes), [])
        return [*self._local_variables(), _WithoutReturns().visit(ast.copy_location(one_round, loop.node))]

    def _local_variables(self) -> list[ast.stmt]:
        """The counters of the loops around it, and the assignments of its function that it needs."""
        loop, statements = self.site, []
        if not isinstance(loop.scope.node, FUNCTIONS):
            return []
        needed = {name for node in loop.node.body for name in reads(loop.at(node))}
        needed -= {call.at(call.node.args[0]).text for call in self.fetches}  # making it would start the loader
        for site in reversed(loop.scope.find(ast.Assign, nested=False)):
            inside = site.enclosing(LOOPS)
            if site.end <= loop.start and binds(site) & needed and (inside is None or inside.contains(loop)):
                unread = {id(self.items[0].node): ast.List([], ast.Load())}  # so would a progress bar
                statements.append(copy.deepcopy(site.node, unread))
                needed |= reads(site)
        starts = (
            f"{name} = {_first_count(Loop(site).items[0])}"
            for site in loop.ancestors()
            if isinstance(site.node, ast.For)
            for name in sorted(binds(site.at(site.node.target)))
        )
        return [*ast.parse("\n".join(starts)).body, *reversed(statements)]


def _whole_number(site: Site | None) -> int:
    """0 for all but one that is written out."""
    return site.node.value if site and isinstance(site.node, ast.Constant) and type(site.node.value) is int else 0


def _first_count(items: Site) -> int:
    has_start = called_name(items.node) in ("range", "trange") and len(items.node.args) > 1
    return _whole_number(items.argument(None, 0)) if has_start else 0


def _is_gpu_count(site: Site) -> bool:
    is_called = site.parent is not None and getattr(site.parent.node, "func", None) is site.node
    if is_called or not isinstance(getattr(site.node, "ctx", ast.Load()), ast.Load):
        return False
    write = last_write(site) if isinstance(site.node, ast.Name) else None
    return any(_GPU_COUNT.fullmatch(one.text) for one in (site, write and write.value) if one)


def _is_from_model(iterator: ast.expr) -> bool:
    return called_name(iterator) in ("parameters", "buffers")


def _is_way_out(statement: Site) -> bool:
    """Such as `if step >= max_steps: break`, which holds once the loop has run."""
    node = statement.node
    leaves = isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Break | ast.Return)
    return leaves and not statement.calls("backward")


class _WithoutReturns(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Break()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node
