"""Models that each rank calls on its share of the rows."""

import copy
import functools

import torch
from torch import nn

from .batch_shares import on_shares, shares
from .exchange import each_leaf, rows_in, tensors_in
from .gradients import in_ddp, share_buffers
from .run_state import DEVICE, LOCAL_RANK, NOTEBOOK_GPUS, WORLD_SIZE, checked, run, wrappers
from .states import random_state, set_random_state


class DistributedModel(nn.DataParallel):
    """Takes the place of DataParallel, with the same outputs and the same keys in its `state_dict`."""

    def __init__(self, module, device_ids=None, output_device=None):
        super().__init__(module.module if isinstance(module, nn.DataParallel) else module, [LOCAL_RANK])
        self.device_ids, self.output_device = list(device_ids or range(NOTEBOOK_GPUS)), 0  # as in the notebook

    def __call__(self, *args, **kwargs):
        """A profiler, or nbguard, then sees this rank's share as the model's input."""
        has_hooks = self._forward_hooks or self._forward_pre_hooks
        return (super().__call__ if has_hooks else self.forward)(*args, **kwargs)

    def forward(self, *args, **kwargs):
        inputs = each_leaf(lambda leaf: leaf.to(DEVICE) if torch.is_tensor(leaf) else leaf, (args, kwargs))
        if len(self.device_ids) < 2:  # DataParallel did not cut the batch
            return distributed(self.module)(*inputs[0], **inputs[1])
        outputs = on_shares(functools.partial(in_ddp, self.module), inputs)
        share_buffers(self.module)
        for output in tensors_in(outputs):
            if output.requires_grad:
                output.register_hook(self.start_gradients)
        return outputs

    def start_gradients(self, _):
        """Under DataParallel an unused weight has a gradient of zero, and so it decays."""
        for weight in self.parameters():
            if weight.requires_grad and weight.grad is None:
                weight.grad = torch.zeros_like(weight)

    def __deepcopy__(self, memo):
        return type(self)(copy.deepcopy(self.module, memo), self.device_ids)

    def __reduce__(self):
        """It is saved as the DataParallel that the notebook knows."""
        return object.__new__, (nn.DataParallel if type(self) is DistributedModel else type(self),), vars(self)


def distributed(model):
    """`distributed(model)(x)` is `model(x)`, with each rank working on its share of the rows."""
    is_model = isinstance(model, nn.Module) and next(model.parameters(), None) is not None
    if not is_model or isinstance(model, nn.DataParallel) or run.is_alone:
        return model
    taken = {id(weight) for other, wrapper in wrappers.items() if other is not model for weight in wrapper.parameters()}
    if any(id(weight) in taken for weight in model.parameters()):  # a weight can have only one wrapper
        return model

    def split(forward, *args, **kwargs):
        rows, labels = rows_in((args, kwargs)), kwargs.get("labels")
        return on_shares(forward, (args, kwargs), rows, lambda means: whole_mean(means, model, rows, labels))

    def call(*args, **kwargs):
        if model not in checked and rows_in((args, kwargs)) >= WORLD_SIZE:
            require_separate_rows(model, lambda: model(*args, **kwargs), lambda: split(model, *args, **kwargs))
            checked.add(model)
        outputs = split(functools.partial(in_ddp, model), *args, **kwargs)
        share_buffers(model, was_whole=True)
        return outputs

    return call


def whole_mean(means, model, rows, labels):
    """A model's own loss for the whole batch, from its mean over the rows, or the labels, of each share."""
    counts = torch.ones(rows)
    if torch.is_tensor(labels) and not labels.is_floating_point():
        is_shifted = any(word in type(model).__name__ for word in ("CausalLM", "LMHead"))
        counts = (labels[..., 1:] if is_shifted else labels).reshape(rows, -1).ne(-100).sum(1)
    counts = torch.stack([share.sum() for share in shares(counts)]).to(means.device)
    return (torch.where(counts > 0, means, 0) * (counts / counts.sum())).sum()


def require_separate_rows(model, whole, in_shares):
    """Try once, without dropout, that cutting the batch leaves the model's outputs as they are."""
    modes, state = [(module, module.training) for module in model.modules()], random_state()
    fault = f"{type(model).__name__} gives other outputs when its inputs are cut along their first dimension. "
    fault += "The rows lie along another, or the model mixes them, so this script would not train it as the cell did."
    model.eval()
    with torch.no_grad():
        expected, again = tensors_in(whole()), tensors_in(whole())
        try:
            found = tensors_in(in_shares())
        except Exception as error:
            raise RuntimeError(fault) from error
    for module, was_training in modes:
        module.training = was_training
    set_random_state(state)
    for one, same, other in zip(expected, again, found, strict=True):
        if one.shape != other.shape:
            raise RuntimeError(fault)
        if one.is_floating_point() and one.numel():
            noise = (one - same).abs().max()  # a VAE's outputs are random even so
            is_half = one.element_size() == 2 or torch.is_autocast_enabled(one.device.type)
            share = 0.3 if noise else 0.05 if is_half else 0.005
            if (one - other).abs().max() > share * one.abs().max() + 1e-6 + (3 * noise if one.dim() else 0):
                raise RuntimeError(fault)
