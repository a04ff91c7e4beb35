"""Batches and model outputs: tensors nested in tuples, lists and mappings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor

Keys = tuple[Any, ...]

MOST_LEAVES = 500


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, tuple | list) and not (value and isinstance(value[0], int | float | str) and len(value) > 8):
        return list(enumerate(value[:MOST_LEAVES]))
    return None


def leaves(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Everything in a nested value that is not itself a container, with the keys that lead to it."""
    items = _items(value) if len(keys) < 6 else None
    if items is None:
        yield keys, value
    for key, item in items or ():
        yield from leaves(item, (*keys, key))


def tensors(value: Any) -> dict[Keys, Tensor]:
    return {keys: leaf for keys, leaf in leaves(value) if isinstance(leaf, Tensor)}


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """A copy of plain containers with every tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) is dict:
        return {key: map_tensors(change, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(change, item) for item in value)
    return value


def spelt(keys: Keys, whole: str) -> str:
    """A name for a part of a nested value: "logits", "attentions[0]", or "output[1]" where it has no other."""
    if keys and isinstance(keys[0], str):
        whole, keys = keys[0], keys[1:]
    return whole + "".join(f"[{key!r}]" for key in keys)
