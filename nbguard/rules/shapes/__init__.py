"""Tensors whose shapes do not fit the layer, the loss or the checkpoint that they meet."""
