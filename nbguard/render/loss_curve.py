"""A loss curve as SVG, written directly: it is redrawn while training waits, where matplotlib would be too slow."""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 800, 96
_MARGIN = 5
_LINE = 'fill="none" stroke-linejoin="round" stroke-linecap="round" vector-effect="non-scaling-stroke"'


@dataclass(frozen=True)
class LossCurve:
    svg: str
    lowest: float | None
    highest: float | None
    first_broken_step: int | None

    @property
    def address(self) -> str:
        """For an <img>, which an untrusted notebook keeps where it strips an <svg>."""
        return f"data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}"


def loss_curve(losses: Sequence[tuple[int, float]]) -> LossCurve:
    """The line breaks at a loss that is not finite, and a dashed upright marks the place."""
    finite = [loss for _, loss in losses if math.isfinite(loss)]
    lowest, highest = min(finite, default=0.0), max(finite, default=0.0)
    first_step = losses[0][0]
    across = (WIDTH - 2 * _MARGIN) / max(losses[-1][0] - first_step, 1)
    span = highest / 2 - lowest / 2  # halved, so that it cannot overflow

    line, uprights, pen_is_down = [], [], False
    for step, loss in losses:
        x = int(_MARGIN + (step - first_step) * across)
        if math.isfinite(loss):
            y = int(_MARGIN + (HEIGHT - 2 * _MARGIN) * ((highest / 2 - loss / 2) / span if span else 0.5))
            line.append(f"L{x} {y}" if pen_is_down else f"M{x} {y}h.1")  # a lone point shows as a dot
            pen_is_down = True
        else:
            uprights.append(f"M{x} 0V{HEIGHT}")
            pen_is_down = False

    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" preserveAspectRatio="none">'
        f'<path d="{"".join(uprights)}" stroke="#e0524d" stroke-dasharray="3 4" {_LINE}/>'
        f'<path d="{"".join(line)}" stroke="#3d86dc" stroke-width="{1.75 if len(line) > 1 else 6}" {_LINE}/></svg>'
    )
    broken = next(step for step, loss in losses if not math.isfinite(loss)) if uprights else None
    return LossCurve(svg, lowest if finite else None, highest if finite else None, broken)
