"""Read a dataset's fields in bulk where it allows that, and row by row within a time budget where it does not."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from nbguard.scene.isolation import undisturbed, unnoticed
from nbguard.scene.kinds import is_a, is_arrow
from nbguard.scene.nested import Keys, spelt
from nbguard.settings import settings

BULK_ROWS = 4096
SLOW_ROWS = 128

Array = NDArray[Any]


@dataclass(frozen=True)
class Slab:
    """One field of some consecutive rows: all their values end to end, and where each row's values begin."""

    keys: Keys
    first_row: int
    values: Array  # numbers, or objects where the field is text
    offsets: Array  # one more than there are rows
    is_sequence: bool

    @property
    def name(self) -> str:
        return spelt(self.keys, "row")

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def holds_integers(self) -> bool:
        return self.values.dtype.kind in "iu"

    @property
    def holds_text(self) -> bool:
        return self.values.dtype.kind == "O"

    def rows_of(self, chosen: Array) -> Array:
        """The dataset rows that hold the values which a mask over `values` chooses."""
        return np.unique(np.searchsorted(self.offsets, np.flatnonzero(chosen), side="right") - 1) + self.first_row


@dataclass
class Scan:
    """One pass over a dataset. After it, `rows_read` says how far it got."""

    dataset: Any
    wanted: Callable[[Keys], bool] = lambda keys: True
    rows_read: int = field(default=0, init=False)

    @property
    def total(self) -> int:
        return row_count(self.dataset) or 0

    @property
    def is_complete(self) -> bool:
        return 0 < self.total == self.rows_read

    def __iter__(self) -> Iterator[Slab]:
        if not self.total:
            return
        if is_arrow(self.dataset) and self.dataset.format["type"] != "custom":
            yield from self._arrow()
        elif (columns := _whole_tensors(self.dataset)) is not None:
            yield from self._tensors(columns)
        else:
            yield from self._row_by_row()

    def _arrow(self) -> Iterator[Slab]:
        names = [name for name in self.dataset.format["columns"] or self.dataset.column_names if self.wanted((name,))]
        table = self.dataset.with_format("arrow", columns=names)
        for start in range(0, self.total if names else 0, BULK_ROWS):
            piece = table[start : start + BULK_ROWS]
            yield from filter(None, (_arrow_slab(name, start, piece.column(name).combine_chunks()) for name in names))
        self.rows_read = self.total

    def _tensors(self, columns: dict[Keys, Any]) -> Iterator[Slab]:
        for start in range(0, self.total, BULK_ROWS):
            for keys, column in columns.items():
                values = as_array(column[start : start + BULK_ROWS]) if self.wanted(keys) else None
                if values is not None:
                    offsets = np.arange(len(values) + 1) * (values.size // len(values))
                    yield Slab(keys, start, values.reshape(-1), offsets, values.ndim > 1)
        self.rows_read = self.total

    def _row_by_row(self) -> Iterator[Slab]:
        deadline = time.monotonic() + settings.search_seconds
        with undisturbed(), unnoticed(self.dataset):
            while self.rows_read < self.total and time.monotonic() < deadline:
                start = self.rows_read
                rows: list[dict[Keys, Array]] = []
                while len(rows) < SLOW_ROWS and start + len(rows) < self.total and time.monotonic() < deadline:
                    rows.append(self._fields(start + len(rows)))
                self.rows_read += len(rows)
                for keys in dict.fromkeys(keys for row in rows for keys in row):
                    yield _joined(keys, start, [row.get(keys) for row in rows])

    def _fields(self, index: int) -> dict[Keys, Array]:
        try:
            found = fields(self.dataset[index])
        except Exception:
            return {}  # an unreadable row is another rule's business
        arrays = {keys: as_array(value) for keys, value in found.items() if self.wanted(keys)}
        return {keys: array for keys, array in arrays.items() if array is not None}


def row_count(dataset: Any) -> int | None:
    """The length of a dataset whose rows can be read by index without using it up."""
    kind = type(dataset)
    if isinstance(dataset, IterableDataset | str | Mapping) or is_a(dataset, "datasets.IterableDataset"):
        return None
    if not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return None
    try:
        return len(dataset)
    except Exception:
        return None


def fields(row: Any, keys: Keys = ()) -> dict[Keys, Any]:
    """The parts of one row. A list of numbers is one part."""
    if isinstance(row, Mapping) and len(keys) < 3:
        items = list(row.items())
    elif isinstance(row, tuple) or (isinstance(row, list) and not keys and row and not np.isscalar(row[0])):
        items = list(enumerate(row[:32]))
    else:
        return {keys: row}
    return {inner: part for key, item in items for inner, part in fields(item, (*keys, key)).items()}


def as_array(value: Any) -> Array | None:
    """Numbers or text as an array; None for anything else, and for values on a device that cannot be read."""
    try:
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            return np.asarray(value.float() if value.is_floating_point() and value.element_size() < 4 else value)
        if isinstance(value, str):
            return np.array(value, dtype=object)
        array = np.asarray(value) if isinstance(value, list | int | float | np.ndarray | np.generic) else None
    except Exception:
        return None
    if array is not None and array.dtype.kind == "U":
        return array.astype(object)
    return array if array is not None and array.dtype.kind in "biuf" else None


def _whole_tensors(dataset: Any) -> dict[Keys, Any] | None:
    if type(dataset) is TensorDataset:
        return {(index,): tensor for index, tensor in enumerate(dataset.tensors)}
    return {(): dataset} if isinstance(dataset, Tensor | np.ndarray) else None


def _joined(keys: Keys, first_row: int, arrays: list[Array | None]) -> Slab:
    filled = [array.reshape(-1) for array in arrays if array is not None and array.size]
    offsets = np.cumsum([0, *(0 if array is None else array.size for array in arrays)])
    values = np.concatenate(filled) if filled else np.zeros(0, dtype=np.int64)
    return Slab(keys, first_row, values, offsets, any(array is not None and array.ndim > 0 for array in arrays))


def _arrow_slab(name: str, first_row: int, column: Any) -> Slab | None:
    import pyarrow as pa

    offsets, is_sequence = np.arange(len(column) + 1), False
    while (
        pa.types.is_list(column.type) or pa.types.is_large_list(column.type) or pa.types.is_fixed_size_list(column.type)
    ):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets, column, is_sequence = np.concatenate([[0], np.cumsum(lengths)])[offsets], column.flatten(), True
    readable = (pa.types.is_integer, pa.types.is_floating, pa.types.is_string, pa.types.is_large_string)
    if not any(is_kind(column.type) for is_kind in readable):
        return None
    return Slab((name,), first_row, column.to_numpy(zero_copy_only=False), offsets, is_sequence)
