"""Average the ranks' gradients with DistributedDataParallel, and keep their buffers equal."""

import itertools
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .batch_shares import average
from .exchange import each_leaf, tensors_in
from .run_state import RANK, run, wrappers


class Weights(nn.Module):
    """What DistributedDataParallel wraps. The model stays as it is, and can be copied, saved and freed."""

    def __init__(self, model, weights):
        super().__init__()
        self.model, self.weights = weakref.ref(model), nn.ParameterList(weights)
        self.is_awaited = self.is_in_backward = False
        self.is_reentrant = None

    def forward(self, /, *args, **kwargs):
        def reaching(leaf):
            return Reach.apply(leaf, self, *self.weights) if torch.is_tensor(leaf) and leaf.requires_grad else leaf

        outputs = self.model()(*args, **kwargs)
        if self.is_reentrant is None and self.model().training:
            self.is_reentrant = has_reentrant_checkpoint(outputs)
        self.is_awaited = wrappers[self.model()].require_backward_grad_sync = not self.is_reentrant
        return each_leaf(reaching, outputs)

    def after_backward(self):
        """DDP averages the first backward pass after a forward pass. This averages those that it does not."""
        was_awaited, self.is_awaited, self.is_in_backward = self.is_awaited, False, False
        if not was_awaited:
            used = average(torch.tensor([float(weight.grad is not None) for weight in self.weights], device="cpu"))
            for weight in itertools.compress(self.weights, used.tolist()):
                weight.grad = average(torch.zeros_like(weight) if weight.grad is None else weight.grad)


def has_reentrant_checkpoint(outputs):
    """Its backward runs inside the outer one, and DDP would count a weight twice."""
    pending, seen = [output.grad_fn for output in tensors_in(outputs)], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return any(type(node).__name__ == "CheckpointFunctionBackward" for node in seen)


class Reach(torch.autograd.Function):
    """Backward visits every weight, and adds nothing. DDP can then tell an unused one from one that the loss reads."""

    @staticmethod
    def forward(context, output, owner, *weights):
        context.set_materialize_grads(False)
        context.owner = owner
        return output.view_as(output)

    @staticmethod
    def backward(context, gradient):
        if not context.owner.is_in_backward:
            context.owner.is_in_backward = True
            torch.autograd.Variable._execution_engine.queue_callback(context.owner.after_backward)
        return gradient, *[None] * (len(context.needs_input_grad) - 1)


def in_ddp(model, /, *args, **kwargs):
    """Call a model under DistributedDataParallel, which averages the ranks' gradients during backward."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if run.library == "lightning":  # which wraps the whole step
        run.models.add(model)
    if not weights or not torch.is_grad_enabled() or run.library == "lightning":
        return model(*args, **kwargs)
    if model not in wrappers or [*map(id, wrappers[model].parameters())] != [*map(id, weights)]:
        wrappers.pop(model, None)  # layers have been frozen or unfrozen
        wrappers[model] = DistributedDataParallel(Weights(model, weights), find_unused_parameters=True)
    return wrappers[model](*args, **kwargs)


def share_buffers(model, was_whole=False):
    """Buffers keep the first share's values, as under DataParallel. Without it, only BatchNorm's may differ."""
    for path, module in model.named_modules() if model.training else ():
        must_agree = was_whole and RANK and not hasattr(module, "track_running_stats")
        for name, buffer in module.named_buffers(path, recurse=False):
            if buffer.is_contiguous():
                own = buffer.clone() if must_agree else None
                dist.broadcast(buffer.data, 0)
                if must_agree and not torch.allclose(own, buffer, 1e-3, 1e-6, equal_nan=True):
                    raise RuntimeError(
                        f"`forward` updates the buffer `{name}` from its rows, and a rank has only a share of them. "
                        "Update it in the loop, from the model's outputs."
                    )
