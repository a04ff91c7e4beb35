"""The operators for which CUDA has other kernels than the CPU, mostly for other dtypes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from nbguard.virtual.operators import batch_norm
from nbguard.virtual.placement import tensors_in

if TYPE_CHECKING:
    from torch._ops import OpOverload

_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")
_HALVES = (torch.float16, torch.bfloat16)
_HALF_ONLY_ON_CUDA = re.compile(
    r"aten::(avg_pool3d|_upsample_bi\w+2d_aa|multi(label)?_margin_loss(_forward)?)(_backward)?|torchvision::nms"
)
# The CPU's kernels take integers too. Each value is what CUDA calls its own when it refuses them.
_FLOATS_ONLY_ON_CUDA = {
    **dict.fromkeys(("aten::mm", "aten::addmm", "aten::addbmm"), "addmm_cuda"),
    **dict.fromkeys(("aten::bmm", "aten::baddbmm"), "baddbmm_cuda"),
    **dict.fromkeys(("aten::mv", "aten::addmv"), "addmv_impl_cuda"),
    **dict.fromkeys(("aten::dot", "aten::vdot"), "dot"),
    **dict.fromkeys(
        ("aten::upsample_bilinear2d", "aten::_upsample_bilinear2d_aa", "aten::_upsample_bicubic2d_aa"),
        "upsample_bilinear2d_out_frame",
    ),
    "aten::upsample_bicubic2d": "upsample_bicubic2d_out_frame",
    "aten::avg_pool2d": "avg_pool2d_out_cuda_frame",
    "aten::max_pool2d_with_indices": "max_pool2d_with_indices_out_cuda_frame",
    "aten::max_pool3d_with_indices": "max_pool3d_with_indices_out_frame",
}


def kernel_for(operator: OpOverload) -> Callable[..., Any]:
    """The CPU's kernel, or a function that does what CUDA's would."""
    schema = operator._schema
    if schema.name == "aten::_amp_foreach_non_finite_check_and_unscale_":
        return _unscale
    if schema.name in _PRODUCTS and schema.overload_name in ("dtype", "dtype_out"):
        return _with_out_dtype(operator.overloadpacket.default)
    if operator.name() in batch_norm.KERNELS:
        return batch_norm.KERNELS[operator.name()]
    kernel: Callable[..., Any] = operator._op
    if schema.name in _FLOATS_ONLY_ON_CUDA:
        kernel = _refusing_integers(kernel, schema.name)
    if operator.name() == "aten::histc":
        return lambda values, *args: kernel(values if values.is_floating_point() else values.double(), *args).to(values)
    return _through_float32(kernel) if _HALF_ONLY_ON_CUDA.fullmatch(operator.name()) else kernel


def _refusing_integers(kernel: Callable[..., Any], name: str) -> Callable[..., Any]:
    def run(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = kernel(first, *args, **kwargs)  # shapes, and dtypes that differ, are refused first
        if first.is_floating_point() or first.is_complex() or first.layout is not torch.strided:
            return result
        only_copies = name == "aten::upsample_bilinear2d" and result.shape == first.shape
        if only_copies or not all(tensor.numel() for tensor in tensors_in((first, *args))):
            return result
        dtype = first.type().removeprefix("torch.").removesuffix("Tensor")
        raise NotImplementedError(f"\"{_FLOATS_ONLY_ON_CUDA[name]}\" not implemented for '{dtype}'")

    return run


def _through_float32(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(first: Tensor, *args: Any) -> Any:
        if first.dtype not in _HALVES:
            return kernel(first, *args)
        return _recast(kernel(*_recast((first, *args), first.dtype, torch.float32)), torch.float32, first.dtype)

    return run


def _recast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(new) if tensor.dtype is old else tensor, values)


def _unscale(gradients: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    if any(gradient.dtype is torch.bfloat16 for gradient in gradients):
        raise NotImplementedError("\"_amp_foreach_non_finite_check_and_unscale_cuda\" not implemented for 'BFloat16'")
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found_inf, inv_scale)


def _with_out_dtype(product: OpOverload) -> Callable[..., Tensor]:
    def multiply(*args: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
        *operands, dtype = args
        result: Tensor = product(*(operand.to(dtype) for operand in operands), **factors)
        return result if out is None else out.resize_(result.shape).copy_(result)

    return multiply
