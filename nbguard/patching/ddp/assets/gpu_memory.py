"""Free the notebook's GPU memory while the script runs."""

import contextlib
import gc
import weakref

import torch
from torch import nn


@contextlib.contextmanager
def gpu_memory_freed():
    """Meanwhile the notebook's tensors wait on the CPU. They stay the same objects."""
    homes = {}
    try:
        if torch.cuda.is_initialized():
            gc.collect()
            for device, tensors in tensors_on_gpus().items():
                homes[device] = [weakref.ref(tensor) for tensor in tensors]
                move(tensors, "cpu")
            tensors = None
            torch.cuda.empty_cache()
        yield
    finally:
        for device, references in homes.items():
            alive = (reference() for reference in references)
            move([tensor for tensor in alive if tensor is not None and not tensor.is_cuda], device)


def tensors_on_gpus():
    found = [thing for thing in gc.get_objects() if type(thing) is torch.Tensor or nn.Parameter in type(thing).__mro__]
    found = [tensor for tensor in found if not nn.parameter.is_lazy(tensor) and tensor.is_cuda and tensor.is_leaf]
    by_device = {}
    for tensor in (*found, *(tensor.grad for tensor in found if tensor.grad is not None)):
        if tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_inference()) and tensor.numel():
            by_device.setdefault(tensor.device, {})[id(tensor)] = tensor
    return {device: list(tensors.values()) for device, tensors in by_device.items()}


def move(tensors, device):
    """Tensors that share their memory, as a `state_dict` does with its model, still do."""
    by_memory = {}
    for tensor in tensors:
        by_memory.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)
    for sharing in by_memory.values():
        memory = torch.empty(0, dtype=torch.uint8, device=sharing[0].device).set_(sharing[0].untyped_storage())
        memory = memory.to(device).untyped_storage()
        for tensor in sharing:
            moved = torch.empty(0, dtype=tensor.dtype, device=device)
            tensor.data = moved.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
