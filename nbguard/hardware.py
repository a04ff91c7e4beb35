"""What is known of NVIDIA's cards without one at hand. Virtual GPUs and memory estimates both go by it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_SIZE = re.compile(r"\s*(?P<number>\d{1,20}(?:\.\d+)?|\.\d+)\s*(?:(?P<prefix>[kmgt])(?P<binary>i)?b|b)?\s*", re.I)
_CANNOT = "Virtual GPUs cannot simulate"
_AMPERE = (8, 0)
_LARGEST_FLASH_HEAD = 256


class NotSimulatedError(NotImplementedError):
    """The code needs a real GPU, and may well be right."""

    def __init__(self, what: str) -> None:
        # Pickling and DataParallel make an error again from its whole text.
        super().__init__(what if _CANNOT in what else f"{_CANNOT} {what}.")


class NotSimulatedAttributeError(NotSimulatedError, AttributeError):
    """Code that only asks whether the attribute is there gets a no, and runs on."""


def needs_real_gpu(error: BaseException | None) -> bool:
    """Whether virtual GPUs refused, even if a library then raised an error of its own from that."""
    seen = set()
    while error is not None and not isinstance(error, NotSimulatedError) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__
    return isinstance(error, NotSimulatedError)


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory: int | None  # rounded to whole GiB
    multiprocessors: int


CARDS = {
    "P100": Card("Tesla P100-PCIE-16GB", (6, 0), 16 << 30, 56),
    "V100": Card("Tesla V100-SXM2-16GB", (7, 0), 16 << 30, 80),
    "T4": Card("Tesla T4", (7, 5), 15 << 30, 40),
    "A100": Card("NVIDIA A100-SXM4-40GB", (8, 0), 40 << 30, 108),
    "L4": Card("NVIDIA L4", (8, 9), 22 << 30, 58),
    "H100": Card("NVIDIA H100 80GB HBM3", (9, 0), 80 << 30, 132),
}


def card_named(name: object) -> Card:
    card = CARDS.get(str(name).upper())
    if card is None:
        raise ValueError(f"the card must be one of {', '.join(CARDS)}, not {name!r}")
    return card


def attention_kernels(
    capability: tuple[int, int], dtype: str, query: Sequence[int], key: Sequence[int], *, has_mask: bool
) -> set[str]:
    """The fused kernels of `scaled_dot_product_attention` that take these shapes. None keeps the matrix of scores."""
    is_half = dtype in ("torch.float16", "torch.bfloat16")
    if len(query) != 4 or not (is_half or dtype == "torch.float32"):
        return set()
    head, kernels = query[-1], set()
    if capability >= _AMPERE and is_half and head <= _LARGEST_FLASH_HEAD:
        kernels |= set() if has_mask else {"flash"}
        kernels |= set() if head % 8 else {"cudnn"}
    has_dtype = capability >= _AMPERE or dtype != "torch.bfloat16"
    if has_dtype and key[1] == query[1] and head % (8 if is_half else 4) == 0:
        kernels.add("mem_efficient")
    return kernels


def in_bytes(memory: object) -> int:
    """An amount of memory that the user gave as a number, or as text such as "2GB"."""
    if isinstance(memory, str):
        size = _parse_size(memory)
    elif isinstance(memory, int) and not isinstance(memory, bool):
        size = memory
    else:
        raise TypeError(f"memory must be a number of bytes or text such as '2GB', not {type(memory).__name__}")
    if size < 1:
        raise ValueError(f"memory must be at least one byte, not {memory!r}")
    return size


def _parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text)
    if match is None:
        raise ValueError(f"memory must be a size such as '2GB' or '500MiB', not {text!r}")
    power = "kmgt".index(match["prefix"].lower()) + 1 if match["prefix"] else 0
    unit: int = (1024 if match["binary"] else 1000) ** power
    return round(float(match["number"]) * unit)
