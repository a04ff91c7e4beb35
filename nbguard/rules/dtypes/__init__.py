"""Tensors of the right shape and the wrong dtype."""
