"""Ids and positions that an embedding table has no row for."""
