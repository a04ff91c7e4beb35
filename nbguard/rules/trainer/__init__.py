"""Columns that never reach the model."""
