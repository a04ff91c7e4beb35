"""What needs a real GPU. It is refused in one sentence, or does nothing where it would only have observed."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.utils.dlpack

from nbguard.hardware import NotSimulatedAttributeError, NotSimulatedError
from nbguard.overrides import Overrides
from nbguard.virtual import imports
from nbguard.virtual.cuda import streams
from nbguard.virtual.cuda.typed_tensors import CUDA_TYPES
from nbguard.virtual.generators import GpuGenerator
from nbguard.virtual.machine import names_a_gpu
from nbguard.virtual.tracebacks import frameless

LENDING = "lending a GPU's memory by DLPack or the CUDA array interface; they do follow `.cpu()`"
_GRAPHS = "CUDA graphs"
_ALLOCATOR = "the insides of CUDA's allocator, such as its pools, snapshots and raw pointers"
_HANDLES = "CUDA's own handles of streams and libraries, which only a compiled kernel can use"
_NCCL = "NCCL itself; they run torch.distributed over gloo"
_PEERS = "symmetric memory, through which real GPUs reach each other"
_C_FUNCTIONS = {
    _ALLOCATOR: (
        "_cuda_record_memory_history _cuda_record_memory_history_legacy _cuda_memorySnapshot _cuda_hostMemoryStats "
        "_cuda_cudaCachingAllocator_raw_alloc _cuda_customAllocator _cuda_changeCurrentAllocator "
        "_cuda_cudaCachingAllocator_enable _cuda_resetPeakHostMemoryStats _cuda_resetAccumulatedHostMemoryStats"
    ),
    _HANDLES: (
        "_cuda_getCurrentBlasHandle _cuda_getCurrentSolverHandle _cuda_getCurrentRawStream _cuda_getStreamFromExternal"
    ),
    "cuBLAS's workspaces": (
        "_cuda_getCublasWorkspaceSize _cuda_setCublasWorkspaceSize _cuda_getCublasLtWorkspaceSize "
        "_cuda_setCublasLtWorkspaceSize"
    ),
    "the list of a device's dtypes": "_accelerator_getDeviceCapability",
    _NCCL: (
        "_nccl_all_reduce _nccl_reduce _nccl_broadcast _nccl_all_gather _nccl_reduce_scatter _nccl_unique_id "
        "_nccl_init_rank"
    ),
    "a kernel that is compiled from CUDA source": "_cuda_jiterator_compile_and_launch_kernel",
}
_NO_KERNEL = re.compile(r"Could not run '([^']+)' with arguments from the '\w*(?:CPU|CUDA)' backend")
_NOT_IN_GLOO = re.compile(r"[Gg]loo does not support (\w+)|Cannot use (ReduceOp\.\w+) with Gloo")
# The CPU's refusals of what CUDA takes, going by the dtypes in torch's tests of its operators.
_ONLY_ON_CUDA = re.compile(
    "^\"(?:abs_cpu|trace)\" not implemented for 'Bool'|^\"rrelu_with_noise_out_cpu\" not implemented for 'Half'"
    "|^Unsupported dtype Half|FFT doesn't support tensors of type: Half|LU without pivoting"
)
# How torch says that a call got through to a driver that is not there, or to a part that this build lacks.
_NO_DRIVER = re.compile(
    "Found no NVIDIA driver|CUDA driver version is insufficient|no CUDA-capable device|No CUDA GPUs are available"
    "|not linked with support for cuda|not compiled with CUDA|without ATen_cuda"
    "|^cufft_[a-z]+_plan_cache|non-CUDA DeviceType"
)


def install(patches: Overrides) -> None:
    for what, names in _C_FUNCTIONS.items():
        patches.set(torch._C, **dict.fromkeys(names.split(), refusing(what)))
    if not hasattr(torch._C, "_nccl_version"):
        patches.set(torch._C, _nccl_version=refusing(_NCCL))
    for kind, what in ((torch.cuda.CUDAGraph, _GRAPHS), (torch.cuda.ExternalStream, _HANDLES)):
        patches.set(kind, __new__=staticmethod(refusing(what)))
    patches.set(streams.Stream, priority_range=refusing("the range of a stream's priorities"))
    patches.set(streams.Event, ipc_handle=refusing(_HANDLES), from_ipc_handle=refusing(_HANDLES))
    patches.set(streams.Stream, **dict.fromkeys(("native_handle", "_as_parameter_", "__cuda_stream__"), _handle))
    patches.set(streams.Event, **dict.fromkeys(("cuda_event", "event_id", "_as_parameter_"), _handle))
    patches.set(GpuGenerator, graphsafe_get_state=refusing(_GRAPHS), graphsafe_set_state=refusing(_GRAPHS))
    patches.set(torch.cuda.tunable, **dict.fromkeys(torch.cuda.tunable.__all__, refusing("TunableOp")))
    for module in (torch, torch.utils.dlpack):
        patches.set(module, to_dlpack=_only_lending_the_host(module.to_dlpack))
    runtime = vars(torch.cuda)["_cudart"]  # the stand-in that `driver` has put there
    patches.set(runtime, cudaHostRegister=refusing("pinning by address; they do follow `pin_memory()`"))
    patches.set(torch.cuda.graphs, _graph_pool_handle=refusing(_GRAPHS))
    for module in (torch.cuda, torch.cuda.memory):
        patches.set(module, MemPool=type("MemPool", (), {"__init__": refusing(_ALLOCATOR)}))
    patches.set(torch._C, _set_default_tensor_type=_only_host_types(torch._C._set_default_tensor_type))
    nested: Any = torch._C._nested  # type: ignore[attr-defined]
    patches.set(nested, nested_tensor=_only_on_host(nested.nested_tensor))
    if torch.distributed.is_available():  # in some versions, `all_to_all` does not pass through torch's Python API
        patches.set(torch.distributed.ProcessGroup, alltoall=_or_refused(torch.distributed.ProcessGroup.alltoall))
    _ignore_observers(patches, runtime)
    adapters = {
        "torch.utils.cpp_extension": imports.Adapter(_refuse_cuda_extensions),
        "torch.distributed._symmetric_memory": imports.Adapter(
            lambda patches, module: patches.set(module, empty=refusing(_PEERS), rendezvous=refusing(_PEERS))
        ),
        "triton.runtime.driver": imports.Adapter(
            lambda patches, module: patches.set(module, _create_driver=refusing("a Triton kernel"))
        ),
    }
    imports.install(patches, adapters)


def refusing(what: str) -> Callable[..., NoReturn]:
    @frameless
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotSimulatedError(what)

    return refuse


@property  # type: ignore[misc]
@frameless
def _handle(_: object) -> NoReturn:
    raise NotSimulatedAttributeError(_HANDLES)


def refusal_for(error: BaseException, function: object, *, on_gpu: bool) -> NotSimulatedError | None:
    """If a call of torch's API failed only because the GPU is not real."""
    if not isinstance(error, RuntimeError | AssertionError):
        return None
    text, name = str(error), getattr(function, "__name__", function)
    if (missing := _NO_KERNEL.search(text)) and (on_gpu or "CUDA" in missing[0]):
        return NotSimulatedError(f"`{missing[1]}`, which has no kernel for the CPU")
    if missing := _NOT_IN_GLOO.search(text):
        return NotSimulatedError(f"`{missing[1] or missing[2]}`, which NCCL has and gloo, its stand-in, lacks")
    if _NO_DRIVER.search(text):
        return NotSimulatedError(f"this use of `{name}`, which calls CUDA's driver")
    if on_gpu and _ONLY_ON_CUDA.search(text):
        return NotSimulatedError(f"this use of `{name}`, for which the CPU has no kernel")
    return None


def _or_refused(function: Callable[..., Any]) -> Callable[..., Any]:
    @frameless
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if (refusal := refusal_for(error, function, on_gpu=True)) is None:
                raise
            raise refusal from None

    return call


def _only_host_types(set_default: Callable[[Any], None]) -> Callable[[Any], None]:
    @frameless
    def set_default_type(kind: Any) -> None:
        if kind in CUDA_TYPES.values():
            raise NotSimulatedError('a CUDA type as the default; they do follow `torch.set_default_device("cuda")`')
        set_default(kind)

    return set_default_type


def _only_on_host(nest: Callable[..., Any]) -> Callable[..., Any]:
    @frameless
    def nest_on_host(parts: Any, *args: Any, **kwargs: Any) -> Any:
        if names_a_gpu(kwargs.get("device")) or any(getattr(part, "is_cuda", False) for part in parts):
            raise NotSimulatedError("a nested tensor of the strided layout; they do hold `layout=torch.jagged`")
        return nest(parts, *args, **kwargs)

    return nest_on_host


def _only_lending_the_host(lend: Callable[..., Any]) -> Callable[..., Any]:
    @frameless
    def lend_from_host(data: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(data, "is_cuda", False):
            raise NotSimulatedError(LENDING)
        return lend(data, *args, **kwargs)

    return lend_from_host


def _refuse_cuda_extensions(patches: Overrides, extensions: Any) -> None:
    build, refuse = extensions._jit_compile, refusing("an extension that is written in CUDA")

    @frameless
    def build_for_host(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if any(str(source).endswith((".cu", ".cuh")) for source in sources):
            refuse()
        return build(name, sources, *args, **kwargs)

    patches.set(extensions, _jit_compile=build_for_host)


def _ignore_observers(patches: Overrides, runtime: object) -> None:
    """Marks for NVIDIA's profilers change no result, so code that has them runs on."""
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    patches.set(torch.cuda.nvtx, _nvtx=type("Nvtx", (), dict.fromkeys(marks, staticmethod(lambda *_: 0))))
    patches.set(torch.cuda.profiler, start=lambda: None, stop=lambda: None)
    patches.set(runtime, cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0)
    patches.set(torch.autograd.profiler.emit_nvtx, __enter__=lambda self: self, __exit__=lambda *_: False)
    start = torch.autograd.profiler.profile.__init__

    @functools.wraps(start)
    def profile_the_host(profile: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
            warnings.warn("Virtual GPUs have no timeline, so the profiler records only the CPU.", stacklevel=2)
            kwargs |= {"use_device": None, "use_cpu": True}
        start(profile, *args, **kwargs)

    patches.set(torch.autograd.profiler.profile, __init__=profile_the_host)
