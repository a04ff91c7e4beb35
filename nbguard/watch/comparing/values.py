"""A tensor as it is kept for comparing, and how the GPUs' pieces of it relate to the whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nbguard.trial.tensors import plain_tensors

_WIDEST = 4096  # entries kept of dimension 1
_MOST_MATCHED = 32  # rows that are looked for among the others


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: torch.dtype
    sample: Tensor | None  # on the host. The rows are on dimension 0 or 1, so only what lies behind is thinned out.

    @classmethod
    def of(cls, tensor: Tensor, depth: int) -> "Value":
        """`depth` entries are kept for each of the first two dimensions'. With 0, only a single number is kept."""
        with plain_tensors():
            if tensor.is_nested or tensor.layout is not torch.strided:
                return cls((), tensor.dtype, None)
            shape, kept = tuple(tensor.shape), tensor.detach()
            if not (depth or kept.numel() == 1) or kept.is_meta:
                return cls(shape, tensor.dtype, None)
            if len(shape) > 1 and shape[1] > _WIDEST:
                kept = kept[:, :: _stride(shape[1], _WIDEST)]
            if math.prod(shape[2:]) > depth > 0:
                kept = kept.flatten(2)[:, :, :: _stride(math.prod(shape[2:]), depth)]
            kept = kept.abs() if kept.is_complex() else kept
            return cls(shape, tensor.dtype, kept.to("cpu", torch.promote_types(kept.dtype, torch.float32), copy=True))

    @property
    def number(self) -> float | None:
        return float(self.sample) if self.sample is not None and math.prod(self.shape) == 1 else None


def _stride(size: int, most: int) -> int:
    return math.ceil(size / most) | 1  # an even one would keep to the same columns of an image


@dataclass(frozen=True, eq=False)
class Pieces:
    """One value, as one GPU has it and as each of several does."""

    whole: Value
    parts: Sequence[Value]

    @property
    def numbers(self) -> tuple[float, list[float]] | None:
        """If it is a single number everywhere."""
        whole, parts = self.whole.number, [part.number for part in self.parts if part.number is not None]
        return (whole, parts) if whole is not None and len(parts) == len(self.parts) else None

    @property
    def row_dims(self) -> tuple[int, ...] | None:
        """The dimensions that are divided among the GPUs: one for rows, two for rows × rows. None for other shapes."""
        shape = self.whole.shape
        if self.numbers:
            return ()
        if any(len(part.shape) != len(shape) for part in self.parts):
            return None
        dims = tuple(dim for dim, size in enumerate(shape) if any(part.shape[dim] != size for part in self.parts))
        return dims if all(sum(part.shape[dim] for part in self.parts) == shape[dim] for dim in dims) else None

    @property
    def has_rows(self) -> bool:
        return len(self.row_dims or ()) == 1

    @property
    def is_square(self) -> bool:
        return len(self.row_dims or ()) > 1

    def gap(self) -> float | None:
        """How far the joined rows, or each GPU's copy, are from the whole. None where that cannot be told."""
        if self.has_rows:
            return distance(*both) if (both := self._rows()) else None
        whole, parts = self.whole.sample, [part.sample for part in self.parts if part.sample is not None]
        if self.row_dims != () or whole is None or len(parts) < len(self.parts):
            return None
        return max(distance(whole, part) for part in parts)

    def has_same_rows(self, tolerance: float) -> bool:
        """In any order, as when time and batch are flattened together.

        Sorted values alone cannot show that: many of them lie close together whatever has happened to each.
        """
        if (both := self._rows()) is None or distance(*(one.flatten().sort().values for one in both)) > tolerance:
            return False
        whole, joined = (one.nan_to_num(0, 0, 0) for one in both)
        chosen = whole[:: math.ceil(len(whole) / _MOST_MATCHED) or 1]
        nearest = joined[torch.cdist(chosen.double(), joined.double()).argmin(1)] if whole.numel() else chosen
        return distance(chosen, nearest) <= max(tolerance, distance(*both) / 4)

    def _rows(self) -> tuple[Tensor, Tensor] | None:
        """The whole and the joined parts, each as a matrix."""
        whole, parts = self.whole.sample, [part.sample for part in self.parts if part.sample is not None]
        if not self.has_rows or whole is None or len(parts) < len(self.parts):
            return None
        [dim] = self.row_dims or ()
        try:
            joined = torch.cat(parts, dim)
        except (RuntimeError, IndexError):  # the rows are on a dimension that was thinned out
            return None
        if joined.shape != whole.shape or (dim > 1 and whole.shape != self.whole.shape):
            return None
        return whole.movedim(dim, 0)[..., None].flatten(1), joined.movedim(dim, 0)[..., None].flatten(1)


def distance(one: Tensor, other: Tensor) -> float:
    """The norm of the difference, as a share of the first one's norm."""
    return relative(*squares(one, other))


def squares(one: Tensor, other: Tensor) -> tuple[float, float]:
    """The squared norms of the difference and of the first. NaN and infinity agree only with themselves."""
    one, other = one.flatten().double(), other.flatten().double()
    same = (one == other) | (one.isnan() & other.isnan())
    apart = (one - other).masked_fill(same, 0).nan_to_num(math.inf, math.inf, math.inf)
    return float(apart.square().sum()), float(one.nan_to_num(0, 0, 0).square().sum())


def relative(apart: float, size: float) -> float:
    return math.sqrt(apart / size) if size else float(apart > 0)
