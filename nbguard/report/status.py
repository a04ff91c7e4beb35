"""How a watched run is doing, as plain data. Drawing it is the renderer's job."""

from dataclasses import dataclass
from typing import Literal

NamedShapes = tuple[tuple[str, tuple[int, ...]], ...]
RunState = Literal["running", "finished", "stopped", "failed", "interrupted"]


@dataclass(frozen=True)
class GpuStatus:
    """One device's part in a step. Memory is in bytes."""

    device: str
    rows: int | None
    inputs: NamedShapes
    outputs: NamedShapes
    memory_used: int | None
    memory_total: int | None


@dataclass(frozen=True)
class RunStatus:
    step: int
    total_steps: int | None
    seconds: float
    seconds_left: float | None
    losses: tuple[tuple[int, float], ...]  # (step, loss) by rising step: a few hundred at most, and maybe not finite
    gpus: tuple[GpuStatus, ...]
    warnings: tuple[str, ...]
    state: RunState
