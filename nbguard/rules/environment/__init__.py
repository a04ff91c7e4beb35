"""Faults of the kernel itself, rather than of the code that it runs."""
