"""A lazy, read-only view of what is live when a cell fails: frames, replicas, loaders, Trainer, tokenizers, cells.

This file imports nothing, so that loading the extension can reach the modules that need no torch.
"""
