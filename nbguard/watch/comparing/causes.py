"""Follow a difference to the operation that makes it, and tell from that operation's values what kind it is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from nbguard.watch.comparing.comparison import Comparison, Output
from nbguard.watch.comparing.recording import Key, Place
from nbguard.watch.comparing.values import Pieces

Kind = Literal["statistic", "negatives", "time-first", "sum", "mean", "unknown"]

_ADDING = ("add", "iadd", "radd", "sub", "isub", "rsub")
_PAIRING = ("roll", "flip")  # along the rows, these give each row another for a partner
_SEQUENCES = ("lstm", "gru", "rnn_tanh", "rnn_relu", "multi_head_attention_forward")
_NORMALISING = ("batch_norm", "instance_norm", "softmax", "log_softmax", "normalize", "layer_norm", "group_norm")


@dataclass(frozen=True)
class Cause:
    kind: Kind
    module: str
    operation: str | None = None
    place: Place | None = None
    pieces: Pieces | None = None  # the operation's result
    # Of a sum or a mean that goes into the loss:
    counts: tuple[float, ...] = ()  # what each GPU's mean was divided by
    counted: str = "rows"  # as in `Divisor`
    output: Output | None = None
    weights: tuple[float, ...] = ()  # how much each GPU's value counts in the loss, where one GPU's counts once


def first_parting(comparison: Comparison) -> tuple[int, Key, str] | None:
    """The first value around a module whose rows differ: the call, its key, and the module whose code made it."""
    for call, (whole, _) in enumerate(comparison.calls):
        for key, event in whole.events.items():
            if key[1] in ("in", "out") and comparison.parts_at(call, key):
                return call, key, event.maker
    return None


def cause_in(comparison: Comparison, call: int, module: str) -> Cause:
    """Why a module's own code gives other rows, though it was given the same."""
    return _Trace(comparison.again(traces=True, focus=module), call).cause_in(module)


def causes_of_loss(comparison: Comparison) -> Iterator[Cause]:
    """Each term of each single number that the model returns, and that the loss is made from."""
    traced = comparison.again(traces=True, focus=None)
    for output in traced.outputs if any(output.pieces.numbers for output in comparison.outputs) else ():
        whole, lanes = traced.calls[output.call]
        if slope := whole.slopes.get(output.keys):
            weights = tuple(lane.slopes.get(output.keys, 0.0) / slope for lane in lanes)
            for term in _Trace(traced, output.call).terms(whole.output_makers[output.keys], output.pieces):
                is_open = term.kind in ("unknown", "statistic")
                inner = cause_in(comparison, output.call, term.module) if is_open else term
                yield replace(inner if inner.operation and is_open else term, output=output, weights=weights)


def cause_of_output(comparison: Comparison, output: Output) -> Cause:
    """For one that has no row for each row."""
    trace = _Trace(comparison.again(traces=True, focus=None), output.call)
    found = trace.across_rows(trace.whole.output_makers.get(output.keys))
    return found or Cause("negatives" if output.pieces.is_square else "unknown", "", pieces=output.pieces)


class _Trace:
    """The operations of one call of the model."""

    def __init__(self, comparison: Comparison, call: int) -> None:
        self.comparison, self.call = comparison, call
        self.whole, self.lanes = comparison.calls[call]

    def _pieces(self, key: Key | None) -> Pieces | None:
        return self.comparison.pieces(self.call, key)

    def _operands(self, key: Key) -> list[tuple[Key | None, Pieces]]:
        given = zip(*(lane.events[key].operands for lane in (self.whole, *self.lanes)), strict=False)
        return [(whole[0], Pieces(whole[1], [value for _, value in parts])) for whole, *parts in given]

    def _cause(self, kind: Kind, key: Key | None) -> Cause:
        if key is None or key not in self.whole.events:
            return Cause(kind, "")
        return Cause(kind, key[0], key[1], self.whole.events[key].place, self._pieces(key))

    def cause_in(self, module: str) -> Cause:
        least = self.comparison.least_gap
        for key in (key for key in self.whole.events if key[0] == module and key[1] not in ("in", "out")):
            pieces = self._pieces(key)
            if pieces is None or not pieces.has_rows or (pieces.gap() or 0.0) <= least:
                continue
            if key[1] in _PAIRING:
                return self._cause("negatives", key)
            if pieces.whole.dtype.is_floating_point and not pieces.has_same_rows(least):
                kind: Kind = (
                    "statistic" if key[1] in _NORMALISING else "time-first" if key[1] in _SEQUENCES else "unknown"
                )
                return self.across_rows(key) or self._cause(kind, key)
        return Cause("unknown", module)

    def across_rows(self, key: Key | None) -> Cause | None:
        """The earliest operation on the way to this one that pairs the rows, or else one that reduces over them."""
        waiting, seen, pairing, reducing = [key], {key}, [], []
        while waiting:
            if (one := waiting.pop()) is None or (pieces := self._pieces(one)) is None:
                continue
            operands = self._operands(one)
            if pieces.is_square and pieces.whole.dtype.is_floating_point:
                pairing.append(one)
            elif pieces.row_dims == () and any(operand.row_dims for _, operand in operands):
                is_same = (gap := pieces.gap()) is not None and gap <= self.comparison.least_gap
                reducing += [] if is_same or one[1].startswith("new_") or one[1] in ("to", "type_as") else [one]
            follows_rows = bool(pairing or reducing) or pieces.row_dims is None
            new = {made for made, operand in operands if follows_rows or not operand.has_rows} - seen
            seen |= new
            waiting += new
        order = list(self.whole.events).index
        if pairing:
            return self._cause("negatives", min(pairing, key=order))
        return self._cause("statistic", min(reducing, key=order)) if reducing else None

    def terms(self, key: Key | None, pieces: Pieces) -> Iterator[Cause]:
        """A single number, taken apart where it is a sum of others or a multiple of one."""
        if pieces.numbers is None:
            return
        whole, parts = pieces.numbers
        key = key if self._pieces(key) else None
        divisors = [divisor for lane in self.lanes if key and (divisor := lane.events[key].divisor)]
        counts = tuple(divisor.count for divisor in divisors)
        rows = tuple(float(lane.rows) for lane in self.lanes)
        if key and (linear := self._linear_in(key, pieces)) is not None:
            for operand in linear:
                yield from self.terms(*operand)
        elif len(counts) == len(parts) and self._is_mean(whole, parts, counts):
            counted = max((divisor.of for divisor in divisors), key=lambda of: of != "values")
            is_by_row = counted in ("values", "divisor") and in_proportion(counts, rows)
            cause = replace(self._cause("mean", key), pieces=pieces)
            yield replace(cause, counts=rows) if is_by_row else replace(cause, counts=counts, counted=counted)
        elif all(self._is_close(whole, part) for part in parts):  # such as a penalty on the weights
            yield replace(self._cause("mean", key), pieces=pieces)
        elif self._is_close(whole, sum(parts)):
            yield replace(self._cause("sum", key), pieces=pieces)
        elif self._is_mean(whole, parts, rows):
            yield replace(self._cause("mean", key), pieces=pieces, counts=rows)
        else:
            yield self.across_rows(key) or self._cause("unknown", key)

    def _linear_in(self, key: Key, result: Pieces) -> list[tuple[Key | None, Pieces]] | None:
        operands = self._operands(key)
        if not operands or not all(operand.numbers for _, operand in operands):
            return None
        if key[1] in _ADDING:
            return operands
        varying = [(made, operand) for made, operand in operands if (operand.gap() or 0.0) > 1e-6]
        if len(varying) != 1:
            return None
        after, before = ([one.number or 0.0 for one in (p.whole, *p.parts)] for p in (result, varying[0][1]))
        if not any(after):
            return []
        crossed = [(new * before[0], old * after[0]) for new, old in zip(after, before, strict=True)]
        is_multiple = all(self._is_close(*pair) or all(map(math.isnan, pair)) for pair in crossed)
        return varying if is_multiple else None

    def _is_mean(self, whole: float, parts: list[float], counts: tuple[float, ...]) -> bool:
        weighted = sum(part * count for part, count in zip(parts, counts, strict=True) if count)
        return sum(counts) > 0 and self._is_close(whole, weighted / sum(counts))

    def _is_close(self, one: float, other: float) -> bool:
        return math.isclose(one, other, rel_tol=max(2e-5, 2 * self.comparison.whole.epsilon))


def in_proportion(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    pairs = zip(one, other, strict=True)
    return bool(sum(one) and sum(other)) and all(abs(a / sum(one) - b / sum(other)) < 1e-4 for a, b in pairs)
