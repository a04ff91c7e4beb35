"""Tensors and weights that are not on the device where they are needed."""
