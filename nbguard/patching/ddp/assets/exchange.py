"""Pass nested tensors between the ranks, and mark the work that a rank does alone."""

import contextlib
import copy
import random
import zlib
from collections.abc import MutableMapping

import numpy as np
import torch
import torch.distributed as dist

from .run_state import DEVICE, RANK, WORLD_SIZE, run
from .states import random_state, set_random_state


def from_all(tensor):
    """Each rank's tensor, whatever their sizes."""
    shape = torch.tensor([*tensor.shape, 1], device="cpu")
    shapes = [torch.empty_like(shape) for _ in range(WORLD_SIZE)]
    dist.all_gather(shapes, shape)
    sizes = [int(shape.prod()) for shape in shapes]
    own = torch.cat([tensor.detach().flatten(), tensor.new_zeros(max(sizes) - tensor.numel())])
    parts = [torch.empty_like(own) for _ in range(WORLD_SIZE)]
    dist.all_gather(parts, own)
    return [part[:size].view(shape[:-1].tolist()) for part, size, shape in zip(parts, sizes, shapes, strict=True)]


def from_rank(rank, thing):
    """What `thing` is on one rank. Tensors travel as they are, and all else is pickled."""

    def is_plain(leaf):
        return type(leaf) is torch.Tensor and leaf.layout is torch.strided

    def receive(leaf):
        if not isinstance(leaf, Outline):
            return leaf
        tensor = torch.empty(leaf.shape, dtype=leaf.dtype, device=DEVICE if leaf.is_cuda else "cpu")
        dist.broadcast(tensor, rank)
        return tensor

    box = [each_leaf(lambda leaf: Outline(leaf) if is_plain(leaf) else leaf, thing) if rank == RANK else None]
    dist.broadcast_object_list(box, rank)
    if rank != RANK:
        return each_leaf(receive, box[0])
    for tensor in filter(is_plain, tensors_in(thing)):
        dist.broadcast(tensor.detach().contiguous(), rank)
    return thing


class Outline:
    def __init__(self, tensor):
        self.shape, self.dtype, self.is_cuda = tensor.shape, tensor.dtype, tensor.is_cuda


def each_leaf(function, thing):
    """A copy of nested tuples, lists and dicts, with a function applied to all else in them."""
    if isinstance(thing, MutableMapping):
        changed = copy.copy(thing)
        for key, value in thing.items():
            changed[key] = each_leaf(function, value)
        return changed
    if isinstance(thing, (list, tuple)):
        items = [each_leaf(function, item) for item in thing]
        return type(thing)(*items) if hasattr(thing, "_fields") else type(thing)(items)
    return function(thing)


def tensors_in(thing):
    found = []
    each_leaf(lambda leaf: (found.append(leaf), leaf)[1], thing)
    return [leaf for leaf in found if torch.is_tensor(leaf)]


def rows_in(inputs):
    return next((len(tensor) for tensor in tensors_in(inputs) if tensor.dim()), 0)


@contextlib.contextmanager
def alone():
    """Work that differs from rank to rank. Its dropout and augmentation draw random numbers of their own."""
    shared, was_alone = random_state(), run.is_alone
    seed = zlib.crc32(f"{torch.initial_seed()} {next(run.seeds)}".encode())
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
    run.is_alone = True
    try:
        yield
    finally:
        run.is_alone = was_alone
        set_random_state(shared)
