"""Decides, before anything is touched, whether virtual GPUs can run on this torch."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from nbguard.virtual.settings import VirtualGpuError

# The private names that this package calls or replaces, by their owner.
_INTERNALS = {
    "threading:Thread": "_bootstrap_inner",
    "torch": "AcceleratorError OutOfMemoryError _has_compatible_shallow_copy_type",
    "torch:_VF": "_pack_padded_sequence _pad_packed_sequence",
    "torch:_C": (
        "DisableTorchFunction _DisableTorchDispatch _TorchDispatchModeKey _accelerator_exchangeDevice "
        "_accelerator_getAccelerator _accelerator_getDeviceIndex _accelerator_getStream "
        "_accelerator_maybeExchangeDevice _accelerator_setDeviceIndex _accelerator_synchronizeDevice "
        "_dispatch_has_kernel _dispatch_has_kernel_for_dispatch_key _get_dispatch_mode "
        "_disabled_torch_function_impl _get_accelerator _group_tensors_by_device_and_dtype "
        "_is_torch_function_enabled _is_torch_function_mode_enabled _set_default_tensor_type "
        "_len_torch_function_stack _pop_torch_dispatch_stack _pop_torch_function_stack "
        "_push_on_torch_dispatch_stack _push_on_torch_function_stack _set_grad_enabled"
    ),
    "torch:_C._functorch": "get_unwrapped is_functorch_wrapped_tensor",
    "torch:_C._nested": "nested_tensor",
    "torch:_C._nn": "_parse_to",
    "torch:_C.TensorBase": "untyped_storage",
    "torch:ops.aten.add.Tensor": "_op _op_dk _schema",
    "torch:Tensor": "_make_wrapper_subclass",
    "torch._subclasses.fake_tensor:FakeTensorConverter": "from_real_tensor",
    "torch.autograd": "_engine_run_backward",
    "torch.cuda": (
        "_cached_device_count _cudart _exchange_device _initialized _is_compiled _is_in_bad_fork _lazy_init "
        "_lazy_seed_tracker _maybe_exchange_device _queued_calls default_generators"
    ),
    "torch.cuda._utils": "_get_device_index",
    "torch.cuda.graphs": "_cuda_isCurrentStreamCapturing",
    "torch.nn.parallel._functions": "_get_stream",
    "torch.nn.parallel.comm": "reduce_add_coalesced",
    "torch.overrides": "_get_current_function_mode_stack",
    "torch.serialization": "_package_registry _validate_device",
    "torch.storage": "_to",
    "torch.utils._device": "CURRENT_DEVICE DeviceContext _device_constructors",
    "torch.utils._python_dispatch": "TorchDispatchMode",
    "torch.utils._pytree": "tree_map_only",
    "torch.utils.checkpoint": "_allowed_determinism_checks_to_fns",
    "torchgen": "__file__",
}


@contextmanager
def refusing_unless_supported() -> Iterator[None]:
    """Refuse up front what can be foreseen, and turn any other failure to install into a refusal too."""
    _check()
    try:
        yield
    except Exception as error:
        raise _unsupported(f"{type(error).__name__}: {' '.join(str(error).split())}") from error


def _check() -> None:
    if torch.cuda.is_available():
        raise VirtualGpuError(
            'real GPUs are visible: to hide them, restart and set CUDA_VISIBLE_DEVICES="" before torch is imported'
        )
    for owner, names in _INTERNALS.items():
        for name in names.split():
            if not _exists(owner, name):
                raise _unsupported(f"{owner.replace(':', '.')}.{name} is missing")
    if not operator_declarations().is_file():
        raise _unsupported("native_functions.yaml is missing")


def _unsupported(reason: str) -> VirtualGpuError:
    return VirtualGpuError(f"virtual GPUs need torch 2.11 to 2.14, and torch {torch.__version__} differs: {reason}")


def operator_declarations() -> Path:
    """The file from which torch generates its operators, and their device checks."""
    return Path(pkgutil.resolve_name("torchgen").__file__).parent / "packaged/ATen/native/native_functions.yaml"


def _exists(owner: str, name: str) -> bool:
    try:
        return hasattr(pkgutil.resolve_name(owner), name)
    except (ImportError, AttributeError):
        return False
