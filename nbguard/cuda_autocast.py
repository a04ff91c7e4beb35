"""CUDA's autocast for tensors that are really on the CPU, as those of virtual GPUs and of memory estimates are.

The CPU's autocast does the work. The tables have the calls for which CUDA's lists (`ATen/autocast_mode.h`) differ.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_CAST = (torch.float16, torch.bfloat16, torch.float32)  # autocast leaves float64 alone
# In float32.
_WIDENED = {
    *("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2", "sinh", "softplus", "tan"),
    *("__pow__", "__rpow__", "pow", "reciprocal", "rsqrt", "cumprod", "cumsum", "logsumexp", "prod", "sum"),
    *("cosine_similarity", "group_norm", "layer_norm", "norm", "normalize", "log_softmax", "softmax", "softmin"),
    *("dist", "pdist", "renorm", "linalg_matrix_norm", "linalg_norm", "linalg_vector_norm", "interpolate"),
}
# torchvision's run in float32 too, and give their result the dtype of their input.
_WIDENED_AND_BACK = {"deform_conv2d", "ps_roi_align", "ps_roi_pool", "roi_pool"}
# In autocast's dtype.
_NARROWED = {"addmv", "addr", "convolution", "einsum", "linalg_multi_dot", "mv"}
_CELLS = {"gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"}
# In float16 under cuDNN, whatever autocast's dtype is.
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}
# In float32 if any operand is.
_PROMOTED = {"bilinear", "cross", "dot", "grid_sample", "index_put", "scatter_add", "tensordot", "vdot"}
# As they come, where the CPU would take float32.
_LEFT_ALONE = {
    *("adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "max_pool3d"),
    *("max_unpool2d", "max_unpool3d", "pad"),
}


def call_on_cpu(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], enabled: bool, dtype: torch.dtype
) -> Any:
    """With the CPU's autocast in this state, and CUDA's exceptions to it."""
    name = getattr(function, "__name__", "") if enabled and kwargs.get("out") is None else ""
    if name in _WIDENED_AND_BACK:
        result = call_on_cpu(function, _cast(args, torch.float32), kwargs, False, dtype)
        return result.to(args[0].dtype) if isinstance(result, Tensor) else (result[0].to(args[0].dtype), *result[1:])
    if name in _CELLS:  # the weights are left to the CPU's autocast, which casts them once for all the steps
        args = (*_cast(args[:2], dtype), *args[2:])
    elif name in _LEFT_ALONE:
        enabled = False
    elif (chosen := _dtype_for(name, args, kwargs, dtype)) is not None:
        args, kwargs, enabled = _cast(args, chosen), {key: _cast(value, chosen) for key, value in kwargs.items()}, False
    host_enabled, host_dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    _set_host_autocast(enabled, dtype)
    try:
        return function(*args, **kwargs)
    finally:
        _set_host_autocast(host_enabled, host_dtype)


def _dtype_for(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], lower: torch.dtype) -> torch.dtype | None:
    if name in _WIDENED:
        is_pooling = kwargs.get("mode") == "area"  # of `interpolate`
        return None if is_pooling or kwargs.get("dtype") is not None else torch.float32
    if name in _PROMOTED:
        has_single = any(getattr(value, "dtype", None) is torch.float32 for value in (*args, *kwargs.values()))
        return torch.float32 if has_single else lower
    if name in _RECURRENT:
        return torch.float16 if torch.backends.cudnn.enabled else lower
    return lower if name in _NARROWED else None


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(item, dtype) for item in value)
    return value.to(dtype) if isinstance(value, Tensor) and value.dtype in _CAST else value


def _set_host_autocast(enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", dtype)
