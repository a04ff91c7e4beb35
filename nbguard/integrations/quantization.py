"""Quantized linear layers: what they save, and stand-ins for their kernels, which cannot run on fake tensors."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nbguard.integrations.modules import own_buffers, own_weights
from nbguard.live.kinds import is_a, is_pretrained_model
from nbguard.live.objects import vars_of

_BLOCK = 64  # bitsandbytes keeps one scale for so many 4-bit weights
_SCALE = re.compile(r"\bweight\.((nested_)?(absmax|quant_map)|quant_state\.bitsandbytes__\w+)$")


@dataclass(frozen=True, eq=False)
class Quantized:
    layer: nn.Module
    shape: tuple[int, int]  # outputs and inputs
    stored: Tensor  # the layer's largest tensor, which need not have been quantized yet
    size: int  # its bytes on a GPU, with any scales that the layer does not register
    dtype: torch.dtype | None = None  # in which it computes, if not in its input's

    def stand_in(self) -> None:
        """Only for a trial on fake tensors."""
        vars(self.layer)["forward"] = partial(_forward, self)


def quantized_layers(model: nn.Module) -> list[Quantized]:
    """Those of bitsandbytes, any with packed integer weights, and those that a `quantization_config` will make so."""
    found = list(filter(None, map(_quantized, model.modules())))
    return found or _planned(model)


def awaits_quantizing(layer: Any) -> bool:
    """Whether a 4-bit linear layer of bitsandbytes still has a plain matrix for its weight, and no scales."""
    weight = own_weights(layer).get("weight") if is_a(layer, "bitsandbytes.Linear4bit") else None
    if weight is None or weight.is_meta or not weight.is_floating_point():
        return False
    has_scales = any(getattr(holder, "quant_state", None) is not None for holder in (layer, weight))
    return not has_scales and weight.shape == (layer.out_features, layer.in_features)


def is_quantized_by_moving(weight: Tensor) -> bool:
    return is_a(weight, "bitsandbytes.Params4bit") and not getattr(weight, "bnb_quantized", False)


def is_as_initialized(weight: Tensor) -> bool:
    """Whether a matrix fills just the range from which a new linear layer draws it. Trained ones have tails."""
    return 0.95 < float(weight.detach().abs().max()) * math.sqrt(weight.shape[1]) < 1.01


def is_scale(key: str) -> bool:
    """Whether a key of a state dict is one of those that a 4-bit layer of bitsandbytes saves beside its weight."""
    return _SCALE.search(key) is not None


def saved_bits(state: Mapping[str, Any]) -> dict[str, int]:
    """The keys of the weights that bitsandbytes has quantized, each with its bits."""
    four = {key[: found.start()] + "weight": 4 for key in state if (found := _SCALE.search(key))}
    return four | {key.removesuffix("SCB") + "weight": 8 for key in state if key.rpartition(".")[2] == "SCB"}


def _quantized(layer: Any) -> Quantized | None:
    sizes = [vars_of(layer).get(f"{side}_features") or vars_of(layer).get(f"{side}features") for side in ("out", "in")]
    held = [*own_weights(layer).values(), *own_buffers(layer).values()]
    if not held or not (isinstance(sizes[0], int) and isinstance(sizes[1], int)):
        return None
    shape, stored = (sizes[0], sizes[1]), max(held, key=Tensor.numel)
    if is_a(layer, "bitsandbytes.Linear4bit"):
        is_nested = getattr(layer.weight, "compress_statistics", False)
        return Quantized(layer, shape, stored, _size_in_4_bits(shape, is_nested), layer.compute_dtype)
    if is_a(layer, "bitsandbytes.Linear8bitLt"):
        return Quantized(layer, shape, stored, _size_in_8_bits(shape), torch.float16)
    is_packed = stored.dtype in (torch.int8, torch.uint8, torch.int32)
    return Quantized(layer, shape, stored, stored.numel() * stored.element_size()) if is_packed else None


def _planned(model: nn.Module) -> list[Quantized]:
    """A model that is made from its configuration has plain layers, as only loading replaces them."""
    inner: Any = next(filter(is_pretrained_model, model.modules()), None)
    plan: Any = getattr(getattr(inner, "config", None), "quantization_config", None)
    plan = plan.to_dict() if hasattr(plan, "to_dict") else plan or {}
    if not (plan.get("load_in_4bit") or plan.get("load_in_8bit")):
        return []
    linear = [(name, layer) for name, layer in inner.named_modules() if isinstance(layer, nn.Linear)]
    skipped, found = set(plan.get("llm_int8_skip_modules") or ()), []
    for name, layer in linear:
        is_head = not skipped and (layer is inner.get_output_embeddings() or "." not in name)
        if is_head or "lora_" in name or "modules_to_save" in name or skipped & set(name.split(".")):
            continue
        shape = layer.out_features, layer.in_features
        if plan.get("load_in_4bit"):
            dtype = getattr(torch, str(plan.get("bnb_4bit_compute_dtype") or "float32").removeprefix("torch."))
            size = _size_in_4_bits(shape, bool(plan.get("bnb_4bit_use_double_quant")))
            found.append(Quantized(layer, shape, layer.weight, size, dtype))
        else:
            found.append(Quantized(layer, shape, layer.weight, _size_in_8_bits(shape), torch.float16))
    return found


def _size_in_4_bits(shape: tuple[int, int], has_quantized_scales: bool) -> int:
    count = shape[0] * shape[1]
    return count // 2 + count // _BLOCK * (1 if has_quantized_scales else 4)


def _size_in_8_bits(shape: tuple[int, int]) -> int:
    return shape[0] * shape[1] + 4 * shape[0]


def _forward(quantized: Quantized, input: Tensor) -> Tensor:
    given = input.to(quantized.dtype or input.dtype)
    weight = max((*own_weights(quantized.layer).values(), *own_buffers(quantized.layer).values()), key=Tensor.numel)
    output: Tensor = _Product.apply(given, weight.detach(), quantized.shape)  # type: ignore[no-untyped-call]
    return output.to(input.dtype)


class _Product(torch.autograd.Function):
    """The weight is unpacked for the moment, in both directions. It does not learn, so the input is not saved."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, shape: tuple[int, int]) -> Tensor:
        context.weight, context.shape = weight, shape
        return input @ weight.new_empty(shape, dtype=input.dtype).T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0] @ context.weight.new_empty(context.shape, dtype=gradients[0].dtype), None, None
