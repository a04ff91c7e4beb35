"""Cut a batch among the ranks, join their outputs, and check that they are still in step."""

import gc

import numpy as np
import torch
import torch.distributed as dist

from .exchange import alone, each_leaf, from_all, from_rank, rows_in, tensors_in
from .run_state import RANK, WORLD_SIZE, run, wrappers


def on_shares(forward, inputs, rows=None, join_scalars=lambda scalars: scalars):
    """Run this rank's share of a batch, and give every rank the outputs for all of it.

    The loss, the metrics and every decision are then those of the whole batch. With `rows`, a tensor of another
    length is not cut.
    """

    def share(leaf):
        if torch.is_tensor(leaf) and leaf.requires_grad:  # the output of another model
            leaf = leaf.view_as(leaf)
            leaf.register_hook(average)
        is_cut = torch.is_tensor(leaf) and leaf.dim() and rows in (None, len(leaf))
        return shares(leaf)[RANK] if is_cut else leaf

    def join(leaf):
        if leaf is None or "Cache" in type(leaf).__name__:
            return leaf
        if not torch.is_tensor(leaf):
            raise TypeError(f"the model returns a {type(leaf).__name__}, and only tensors can be joined across ranks")
        parts = from_all(leaf)
        parts[RANK] = leaf.view_as(leaf)
        if leaf.requires_grad:
            parts[RANK].register_hook(lambda gradient: gradient * WORLD_SIZE)  # DDP divides by that
        return torch.cat(parts) if leaf.dim() else join_scalars(torch.stack(parts))

    if rows_in(inputs) >= WORLD_SIZE:
        (args, kwargs), run.calls = each_leaf(share, inputs), run.calls + 1
        if run.calls.bit_count() == 1:  # now and then
            require_same_batch(inputs)
        with alone():
            outputs = forward(*args, **kwargs)
        outputs = each_leaf(join, outputs)
    elif torch.is_grad_enabled():  # too few rows to share, and every rank must take part in backward
        outputs = forward(*inputs[0], **inputs[1])
    else:
        with alone():
            outputs = forward(*inputs[0], **inputs[1]) if RANK == 0 else None
        outputs = from_rank(0, outputs)
    return outputs


def require_same_batch(inputs):
    for tensor in tensors_in(inputs):
        if tensor.dim() and tensor.numel() and tensor.layout is torch.strided:
            sums = from_all(tensor.detach().reshape(len(tensor), -1).float().abs().sum(1).nan_to_num())
            if not all(other.shape == sums[0].shape and torch.allclose(other, sums[0], 0.01, 0.01) for other in sums):
                raise RuntimeError(
                    "The ranks have different batches. Something that has no seed draws them, outside a DataLoader."
                )


def shares(rows):
    """A tensor's rows, cut as DataParallel cuts them, but with some for every rank."""
    parts = rows.chunk(WORLD_SIZE)
    return parts if len(parts) == WORLD_SIZE else rows.tensor_split(WORLD_SIZE)


def average(gradient):
    gradient = gradient.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(gradient)
    return gradient / WORLD_SIZE


def require_equal_weights():
    """Stop, if the ranks have not taken the same steps."""
    if len(wrappers) + len(run.models) > 1:
        gc.collect()  # an earlier fold's model must be gone on every rank, or on none
    weights = [weight for model in (*wrappers, *run.models) for weight in model.parameters() if weight.requires_grad]
    own = sorted(weight.detach().sum(dtype=torch.float32).nan_to_num().item() for weight in weights)
    sums = [None] * WORLD_SIZE
    dist.all_gather_object(sums, own)
    if not all(len(other) == len(own) and np.allclose(other, own, 1e-5, 1e-4) for other in sums):
        raise RuntimeError("The ranks' weights have drifted apart. Every rank must make the same choices.")
