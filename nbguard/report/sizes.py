"""Amounts of memory, in the units that CUDA's own errors use."""


def in_units(size: float) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{max(size, 0):.0f} bytes"
