"""Faults of runs with one process for each GPU."""
