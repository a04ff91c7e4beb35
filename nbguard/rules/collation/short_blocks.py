"""Cutting a corpus into blocks left some of them short.

Language models train on text that is joined end to end and cut into blocks of one length, which stack into a batch
with no padding. But a batched `Dataset.map` hands the grouping function one shard of rows at a time, 1,000 by
default. What is left over from each shard, or a whole shard with fewer tokens than one block, becomes a short block,
and the first batch that mixes lengths fails.

Join all the blocks and cut them again, with a smaller block size if the corpus is small. Padding is the wrong fix:
GPT-2 has no pad token, and padding with its end-of-text token teaches it to stop early or, once that token is masked
out of the loss, never to stop.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from nbguard.patching.data import replace_datasets
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import starting_again
from nbguard.report import Finding, Patch
from nbguard.report.figures import Lengths
from nbguard.report.wording import agreeing, code, counted
from nbguard.rules.collation._lengths import RowLengths, failed_on_ragged_rows
from nbguard.scene.kinds import is_arrow, is_tensor
from nbguard.scene.notebook import bindings
from nbguard.scene.scene import Scene
from nbguard.scene.source import FUNCTIONS, Site, called_name, loops_around
from nbguard.scene.values import evaluate

ENOUGH = 0.9  # of the tokens: a block size that keeps fewer is too large for the corpus
SMALLEST_BLOCK = 4

_REPACK = '''
def repack(blocks, size):
    """Join the blocks end to end and cut them again, each exactly `size` tokens long."""
{body}
'''
_ARROW = """
    def cut(columns):
        joined = {name: [token for block in column for token in block] for name, column in columns.items()}
        starts = range(0, min(map(len, joined.values())) - size + 1, size)
        return {name: [run[at : at + size] for at in starts] for name, run in joined.items()}

    return blocks.with_format(None).map(cut, batched=True, batch_size=%s).with_format(blocks.format["type"])
"""
_FIELDS = """
    rows = [blocks[index] for index in range(len(blocks))]
    joined = {{name: {join} for name in {names}}}
    starts = range(0, min(map(len, joined.values())) - size + 1, size)
    return [{row} for at in starts]
"""
_BARE = """
    joined = {join}
    return [joined[at : at + size] for at in range(0, len(joined) - size + 1, size)]
"""
_SHARD_ROWS = 100_000  # a corpus with more blocks than this is repacked in parts, to spare memory


@dataclass(frozen=True)
class BlockSize:
    name: str | None
    value: int
    is_global: bool = False


def check(scene: Scene) -> Finding | None:
    if not failed_on_ragged_rows(scene):
        return None
    for dataset in scene.datasets:
        lengths = RowLengths.of(dataset)
        column, counts = next(lengths.ragged(), ("", Counter()))
        # Blocks have only per-token fields; a label or a text for each row means that the rows are examples.
        if counts and not lengths.others and (block := _block_size(scene, counts)):
            return _finding(scene, dataset, column, counts, block, lengths.is_complete)
    return None


def _finding(
    scene: Scene, dataset: Any, column: str, counts: Counter[int], block: BlockSize, is_complete: bool
) -> Finding:
    short = {length: rows for length, rows in counts.items() if length < block.value}
    rows, short_rows, name = counts.total(), sum(short.values()), scene.name_of(dataset)
    limit = f"{code(block.name)} = {block.value:,}" if block.name else f"the block size of {block.value:,}"
    span = f"{min(short):,} to {max(short):,}" if len(short) > 1 else f"{min(short):,}"
    subject = f"{code(column)} has" if column != "row" else "there are"
    patches = _patches(scene, dataset, block) if is_complete else ()
    which = f"{'' if is_complete else 'first '}{rows:,} rows" + (f" of {code(name)}" if name else "")
    return Finding(
        title=f"{short_rows:,} of {rows:,} blocks {agreeing(short_rows, 'is', 'are')} too short to stack into a batch",
        cause=(
            f"In {short_rows:,} of the {which}, {subject} {span} tokens instead of {limit}. The text was cut into "
            "blocks piece by piece, and what could not fill a block was kept as it was. Padding would teach the model "
            "the wrong thing about where text ends."
        ),
        facts={
            "column": column,
            "block_size": block.value,
            "rows": rows,
            "short_rows": short_rows,
            "shortest": min(short),
        },
        patches=patches,
        advice=None if patches else "Join the whole corpus before cutting it into blocks, and drop the remainder.",
        figure=Lengths(column, tuple(sorted(counts.items())), block.value, block.name or "block size"),
    )


def _block_size(scene: Scene, counts: Counter[int]) -> BlockSize | None:
    """The step at which the user's code cuts sequences, if it fits these lengths."""
    longest = max(counts)
    candidates = [
        size
        for source in scene.notebook.user_sources()
        for step in _cutting_steps(source.root)
        for size in _values(scene, step, longest if counts[longest] > 1 else None)
        if size.value >= longest
    ]
    return min(candidates, key=lambda size: size.value, default=None)


def _cutting_steps(code: Site) -> Iterator[Site]:
    """Each `n` by which code cuts a sequence into pieces. A training loop's pieces are batches, not blocks."""
    for site in code.find((ast.Slice, ast.Call)):
        step = _step_of(site)
        if step is not None and not any(loop.calls("backward") for loop in loops_around(site)):
            yield site.at(step)


def _step_of(site: Site) -> ast.expr | None:
    match site.node:
        case ast.Slice(lower=ast.Name() as start, upper=ast.BinOp(op=ast.Add()) as end):  # [i : i + n]
            return end.right if ast.dump(end.left) == ast.dump(start) else end.left
        case ast.Slice(lower=ast.BinOp(op=ast.Mult(), right=step), upper=ast.BinOp()):  # [i * n : (i + 1) * n]
            return step
        case ast.Slice(lower=step, upper=None) if site.enclosing(ast.While):  # rest = rest[n:]
            return step
        case ast.Slice(lower=None, upper=step) if site.enclosing(ast.Delete):  # del rest[:n]
            return step
        case ast.Call(args=[*_, step]) if called_name(site.node) in ("split", "batched", "chunked"):
            return step
        case ast.Call() if site.argument("return_overflowing_tokens") and (length := site.argument("max_length")):
            limit: ast.expr = length.node
            return limit
    return None


def _values(scene: Scene, step: Site, most_likely: int | None) -> Iterator[BlockSize]:
    name = None if isinstance(step.node, ast.Constant) else step.text
    function = step.enclosing((*FUNCTIONS, ast.Lambda))
    is_local = function is not None and any(
        name in (getattr(site.node, "arg", None), getattr(site.node, "id", None))
        for site in (*function.find(ast.arg), *bindings(function, name or ""))
    )
    value = None if is_local else evaluate(step.node, step.source.globals)
    if type(value) is int:
        yield BlockSize(name, value, isinstance(step.node, ast.Name) and step.source.is_cell)
    elif name is not None and (is_local or isinstance(step.node, ast.Attribute)):
        given = [BlockSize(passed, value) for passed, value in _passed_as(scene, name.rpartition(".")[2])]
        yield from given or ([BlockSize(name, most_likely)] if most_likely else [])


def _passed_as(scene: Scene, name: str) -> Iterator[tuple[str, int]]:
    """The integers that the user's code passes under a parameter's name, or gives it as a default."""
    for source in scene.notebook.user_sources():
        nodes = [site.node.value for site in source.root.find(ast.keyword) if site.node.arg == name]
        for site in source.root.find(ast.Dict):
            nodes += [
                v for k, v in zip(site.node.keys, site.node.values, strict=True) if getattr(k, "value", None) == name
            ]
        for function in source.root.find(FUNCTIONS):
            arguments = function.node.args
            nodes += [
                d for arg, d in zip(arguments.args[::-1], arguments.defaults[::-1], strict=False) if arg.arg == name
            ]
            names = [arg.arg for arg in arguments.args if arg.arg != "self"]
            callee = (
                getattr(function.parent.node, "name", "")
                if function.node.name == "__init__" and function.parent
                else function.node.name
            )
            calls = (
                (call for other in scene.notebook.cells for call in other.root.calls(callee)) if name in names else ()
            )
            nodes += [argument.node for call in calls if (argument := call.argument(None, names.index(name)))]
        for node in nodes:
            if type(value := evaluate(node, scene.notebook.namespace)) is int:
                yield (node.id if isinstance(node, ast.Name) else name), value


def _patches(scene: Scene, dataset: Any, block: BlockSize) -> tuple[Patch, ...]:
    others = (
        [*scene.trainer_run.evaluation_sets, scene.trainer_run.trainer.train_dataset]
        if scene.trainer_run
        else [f.dataset for f in scene.feeds]
    )
    datasets, tokens = [], []
    for other in {id(data): data for data in (dataset, *others)}.values():
        lengths = RowLengths.of(other)
        counts = next(iter(lengths.sequences.values()), Counter())
        if type(other) is type(dataset) and lengths.is_complete and counts and not lengths.others:
            datasets.append(other)
            tokens.append(sum(length * rows for length, rows in counts.items()))
    positions = [getattr(getattr(model, "config", None), "max_position_embeddings", None) for model in scene.models]
    largest = min([block.value, *filter(None, positions)])
    sizes = [largest >> halvings for halvings in range(largest.bit_length()) if largest >> halvings >= SMALLEST_BLOCK]
    fitting = [size for size in sizes if all(_kept(scene, count, size) >= ENOUGH * count for count in tokens)]
    return attempts(*(partial(_repack, scene, datasets, tokens[0], block, size) for size in fitting[:2]))


def _kept(scene: Scene, tokens: int, size: int) -> int:
    """How many tokens an epoch would train on."""
    blocks, feed = tokens // size, scene.feed
    if feed and feed.drops_last and feed.batch_size:
        blocks -= blocks % feed.batch_size
    return blocks * size


def _repack(scene: Scene, datasets: list[Any], tokens: int, block: BlockSize, size: int) -> Patch:
    cell = NextCell(scene)
    repack = cell.define("repack", _REPACK.format(body=_repacking_code(cell, datasets[0]).strip("\n")))
    is_lower = size != block.value
    setting = f"{block.name} = {size}" if is_lower and block.is_global else ""
    argument = block.name if block.is_global else str(size)
    replace_datasets(cell, datasets, lambda name: f"{repack}({name}, {argument})", setting)
    shorter = f"The model sees {size:,} tokens at a time instead of {block.value:,}. " if is_lower else ""
    left_over = f"{tokens % size:,} of {tokens:,} tokens are left over; nothing is padded."
    return cell.patch(
        f"Repack the text into blocks of {size:,}",
        safety="changes-training" if is_lower or tokens % size else "safe",
        effect=f"{shorter}{left_over} {starting_again(cell)}",
        checked=f"the {tokens:,} tokens in all rows fill {counted(tokens // size, 'block')} of {size:,}",
    )


def _repacking_code(cell: NextCell, dataset: Any) -> str:
    if is_arrow(dataset) and dataset.format["type"] != "custom":
        if set(dataset.format["columns"] or dataset.column_names) != set(dataset.column_names):
            raise CannotPatch("the dataset has hidden columns")
        return _ARROW % (None if len(dataset) <= _SHARD_ROWS else _SHARD_ROWS)
    row = dataset[0]
    part = next(iter(row.values())) if isinstance(row, Mapping) else row[0] if isinstance(row, tuple) else row

    def joined(piece: str, rows: str) -> str:
        if is_tensor(part):
            return f"{cell.imported('torch')}.cat([{piece} for {rows}])"
        return f"[token for {rows} for token in {piece}]"

    if isinstance(row, Mapping):
        each = "{name: run[at : at + size] for name, run in joined.items()}"
        return _FIELDS.format(join=joined("row[name]", "row in rows"), names="rows[0]", row=each)
    if isinstance(row, tuple):
        each = "tuple(run[at : at + size] for run in joined.values())"
        return _FIELDS.format(join=joined("row[name]", "row in rows"), names="range(len(rows[0]))", row=each)
    return _BARE.format(join=joined("blocks[index]", "index in range(len(blocks))"))
