"""Outputs, loss and gradients side by side: as a figure, and as facts."""

import math
from typing import Any

from nbguard.report.figures import Grid, Lane, Remark, Shape
from nbguard.watch.comparing.comparison import Comparison, Output
from nbguard.watch.comparing.reasons import Reasons
from nbguard.watch.comparing.values import Value
from nbguard.watch.comparing.wording import number, output_name

_MOST_OUTPUTS = 3


def table_of(reasons: Reasons) -> tuple[Grid, dict[str, Any]]:
    comparison, is_real = reasons.comparison, any(found.severity != "note" for found in reasons.findings)
    whole, split, subject = comparison.whole, comparison.split, comparison.subject
    lanes: list[Lane] = []

    def add(label: str, one: str | Shape, several: str, gap: float | str | None, differs: bool) -> None:
        apart = gap if isinstance(gap, str) else _percent(gap)
        if isinstance(gap, float) and not differs and gap < 100 * comparison.least_gap:
            apart = f"{gap:.0e} (rounding)" if gap else "none"
        lanes.append(
            Lane(
                label,
                None,
                (Remark(one) if isinstance(one, str) else one, Remark(several), Remark(apart, differs and is_real)),
            )
        )

    shares = comparison.shares[0]
    add(
        "split dimension" if reasons.is_cut_wrongly else "rows",
        f"{sum(shares):,}",
        _joined([f"{rows:,}" for rows in shares], " + "),
        "",
        False,
    )
    module = None if reasons.first_module is None else subject.layer_name(reasons.first_module)
    if module and reasons.first_gap is not None:
        add(f"at {module}", "", "", reasons.first_gap, True)
    outputs = sorted(comparison.outputs, key=lambda output: not comparison.output_differs(output))
    outputs = [output for output in comparison.outputs if output in outputs[:_MOST_OUTPUTS]]
    for output in outputs:
        pieces, name = output.pieces, _label(comparison, output)
        if pieces.numbers:
            add(
                f"{name} (by GPU)",
                number(pieces.numbers[0]),
                _joined(list(map(number, pieces.numbers[1])), ", "),
                "",
                False,
            )
        else:
            parts = _joined([_shape(part) for part in pieces.parts], " + ")
            is_reshaped = comparison.is_misjoined(output) or (pieces.gap() is None and not pieces.has_rows)
            gap = "other shape" if is_reshaped and not reasons.is_cut_wrongly else pieces.gap()
            differs = comparison.comes_back_changed(output) and gap != 0
            add(name, Shape(pieces.whole.shape), parts, gap, differs)
    facts: dict[str, Any] = {
        "gpus": subject.gpus,
        "split": list(shares),
        "simulated": split.is_simulated,
        "first_module": module,
        "outputs": {_label(comparison, out): _finite(out.pieces.gap()) for out in outputs if not out.pieces.numbers},
        "loss": None,
        "gradient_norm": None,
        "gradient_difference": _finite(comparison.gradient_gap),
    }
    if whole.loss and split.loss:
        losses, norms = (
            [run.loss.number or 0.0 for run in (whole, split) if run.loss],
            [whole.gradient_norm, split.gradient_norm],
        )
        add("loss", number(losses[0]), number(losses[1]), comparison.loss_gap, comparison.does_loss_differ)
        one, several = (f"norm {number(norm)}" for norm in norms)
        add("gradients", one, several, comparison.gradient_gap, comparison.do_gradients_differ)
        facts |= {"loss": list(map(_finite, losses)), "gradient_norm": list(map(_finite, norms))}
    return Grid(("1 GPU", f"{subject.gpus} GPUs", "difference"), tuple(lanes)), facts


def _label(comparison: Comparison, output: Output) -> str:
    return output_name(output.keys) + f" of call {output.call + 1}" * (len(comparison.calls) > 1)


def _shape(value: Value) -> str:
    return str(list(value.shape))


def _joined(parts: list[str], between: str) -> str:
    if len(between.join(parts)) <= 24:
        return between.join(parts)
    return f"{len(parts)} × {parts[0]}" if len(set(parts)) == 1 else f"{parts[0]}{between}…"


def _percent(gap: float | None) -> str:
    if gap is None:
        return "not compared"
    return f"{number(float(f'{100 * gap:.2g}'))}%" if math.isfinite(gap) else "not finite"


def _finite(value: float | None) -> float | None:
    """JSON has no NaN."""
    return value if value is not None and math.isfinite(value) else None
