"""`torch.compile` and TorchScript: what they have compiled, and how to keep a wrapper out of their way."""

import functools
from contextlib import ExitStack
from types import CodeType
from typing import Any

import torch

from nbguard.integrations.internals import Attributes
from nbguard.integrations.modules import is_replica
from nbguard.live.kinds import is_a, is_module
from nbguard.live.objects import vars_of

_JIT = Attributes("torch.jit", "_builtins")
_SCRIPT = Attributes("torch/jit/_builtins.py", "_find_builtin _get_builtin_table _register_builtin")
_DYNAMO = Attributes(
    "torch:_C._dynamo.eval_frame",
    "set_code_exec_strategy|skip_code _FrameAction|skip_code _FrameExecStrategy|skip_code",
)
_COMPILED_IN_PLACE = Attributes("torch/nn/modules/module.py", "_compiled_call_impl")
_COMPILED_MODULE = Attributes("torch/_dynamo/eval_frame.py", "_orig_mod")
_COMPILED_FUNCTION = Attributes("torch/_dynamo/eval_frame.py", "_torchdynamo_orig_callable")


def is_compiled(module: object) -> bool:
    """After `torch.compile(module)`, `module.compile()`, or `torch.compile` around its `forward`."""
    if not is_module(module):
        return False
    own = vars_of(module)
    is_wrapped = "_torchdynamo_orig_callable" in vars_of(own.get("forward") or getattr(type(module), "forward", None))
    return is_wrapped or own.get("_compiled_call_impl") is not None or is_a(module, "torch.OptimizedModule")


def broken_by_replicating(model: torch.nn.Module) -> list[torch.nn.Module]:
    """What a model's compiled wrappers hold, where DataParallel has left a replica in place of the real module."""
    _COMPILED_MODULE.require()
    inner = (part.get_submodule("_orig_mod") for part in model.modules() if is_a(part, "torch.OptimizedModule"))
    return [module for module in inner if is_replica(module)]


def script_as(original: Any, wrapper: Any, undo: ExitStack) -> None:
    """Until `undo` closes, TorchScript compiles a call of the wrapper as one of the built-in original."""
    if operator := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(wrapper, operator)
        undo.callback(torch.jit._builtins._get_builtin_table().pop, id(wrapper))


@functools.cache
def never_compiled(code: CodeType) -> CodeType:
    """A copy that `torch.compile` leaves alone, with all that it calls. Between graphs it takes up any other frame."""
    copy, frames = code.replace(), torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(copy, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(copy)  # type: ignore[attr-defined]
    return copy
