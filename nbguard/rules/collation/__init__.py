"""Rows that cannot be stacked into a batch."""
