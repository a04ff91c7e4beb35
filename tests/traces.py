"""All that a notebook has left behind, as digests, so that runs with and without nbguard can be compared.

This shares no code with the snapshot that a trial takes, so that it can find what that misses.
"""

import collections
import hashlib
import random
import re
import sys
import threading
import types
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

# What differs from one run to the next whatever is loaded.
CLOCKS = re.compile(r"time|second|elapsed|logging_dir|fingerprint|^_?(last_)?(start|print)_t$|_pid|_port|^_ema_", re.I)
ADDRESS = re.compile(r" at 0x[0-9a-f]+>")  # DataParallel gathers strings into the repr of a `map`
SHELLS_OWN = re.compile(r"_|In$|Out$|exit$|quit$|get_ipython$|open$")
NOT_THE_USERS = (
    "IPython",
    "logging",
    "threading",
    "multiprocessing",
    "tqdm",
    "fsspec",
    "matplotlib",
    "weakref",
    "torch.utils.hooks",
)
DEEPEST = 12


@dataclass
class Trace:
    state: dict = field(default_factory=dict)  # a digest for each path from the namespace, each generator and each file
    steps: list = field(default_factory=list)  # a digest of the weights and generators after each optimizer step
    was_stopped: bool = False

    def differences(self, other):
        """Where the guard has stopped one run, the steps that it did take must be the other's."""
        if self.was_stopped or other.was_stopped:
            return {
                f"step {n}" for n, pair in enumerate(zip(self.steps, other.steps, strict=False)) if len(set(pair)) > 1
            }
        paths = {
            path for path in self.state.keys() | other.state.keys() if self.state.get(path) != other.state.get(path)
        }
        return paths | ({"steps"} if self.steps != other.steps else set())


def start_trace(in_turn=False):
    """Call it in a new process, before the first cell. `in_turn` has each replica wait for the one before it."""
    start = threading.Thread.start

    def start_and_wait(thread):
        is_replica = getattr(thread._target, "__name__", "") == "_worker" and "parallel_apply" in repr(thread._target)
        start(thread)
        if is_replica:
            thread.join()

    if in_turn:
        threading.Thread.start = start_and_wait
    trace = Trace()
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)

    def note_step(optimizer, *_):
        trial = sys.modules.get("nbguard.trial")
        if not (trial and trial.is_running()) and len(trace.steps) < 50:
            weights = [_tensor(weight) for group in optimizer.param_groups for weight in group["params"]]
            trace.steps.append(_digest(repr((weights, _generators()))))

    register_optimizer_step_post_hook(note_step)
    return trace


def finish_trace(trace, namespace, error):
    seen = {}
    for name in sorted(namespace):
        if not SHELLS_OWN.match(name):
            _describe(namespace[name], name, trace.state, seen, 0)
    trace.state |= _generators()
    # When one rank dies, what the others still write is a race.
    for path in () if type(error).__name__ == "ChildFailedError" else Path().rglob("*"):
        is_timed = path.suffix in (".json", ".bin", ".ckpt", ".csv", ".log", ".pth") or "tfevents" in path.name
        name = re.sub(r"tfevents.*|cache-\w+", "", str(path))
        trace.state[f"file {name}"] = _digest(path.read_bytes()) if path.is_file() and not is_timed else "exists"
    trace.was_stopped = type(error).__name__ == "GuardError"
    return Trace(dict(trace.state), list(trace.steps), trace.was_stopped)


def _digest(value):
    return hashlib.sha1(value if isinstance(value, bytes) else value.encode(errors="replace")).hexdigest()[:12]


def _generators():
    found = {"random": repr(random.getstate()), "np.random": repr(np.random.get_state()[1:3][0].tolist())}
    found |= {"np.random position": repr(np.random.get_state()[2]), "torch generator": _tensor(torch.get_rng_state())}
    try:
        states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    except RuntimeError:  # after a device-side assert
        states = []
    return {
        name: _digest(text) for name, text in (found | {"cuda generators": repr(list(map(_tensor, states)))}).items()
    }


def _tensor(tensor):
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            return "empty"
        dense = tensor.detach().to_dense().reshape(-1).clone(memory_format=torch.contiguous_format)
        return f"{tensor.dtype}{tuple(tensor.shape)} {_digest(dense.view(torch.uint8).numpy().tobytes())}"


def _parts(value):
    if isinstance(value, dict):
        items = list(dict.items(value))
        return [(key if isinstance(key, str) else n, held) for n, (key, held) in enumerate(items)]
    if isinstance(value, list | tuple | collections.deque):
        return list(enumerate(value))
    if isinstance(value, type):
        return list(vars(value).items()) if value.__module__ == "__main__" else []
    if isinstance(value, types.FunctionType | types.ModuleType | BaseException):
        return []
    try:
        return [*object.__getattribute__(value, "__dict__").items(), ("__class__", type(value))]
    except AttributeError:
        return []


def _leaf(value):
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            gradient = _tensor(value.grad) if value.is_leaf and value.grad is not None else None
            return repr((_tensor(value), value.requires_grad, value.is_leaf, gradient))
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.dtype == object else _digest(value.tobytes())
    if isinstance(value, torch._C.Generator):
        return _tensor(value.get_state())
    if isinstance(value, random.Random):
        return repr(value.getstate())
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return repr(getattr(value, "_bit_generator", None).state)
    if type(value).__name__ in ("DataFrame", "Series"):
        return value.to_csv()
    if isinstance(value, set | frozenset):
        return repr(sorted(item for item in map(_leaf, value) if item))
    if type(value).__module__ == "tokenizers" and hasattr(value, "to_str"):
        return value.to_str()
    return repr(value) if isinstance(value, int | float | str | bytes | np.generic | types.NoneType) else None


def _describe(value, path, state, seen, depth):
    if (leaf := _leaf(value)) is not None:
        state[path] = _digest(ADDRESS.sub("", leaf.replace(str(Path.cwd()), ".")))
        return
    state[path] = type(value).__name__
    if id(value) in seen or depth > DEEPEST or type(value).__module__.startswith(NOT_THE_USERS):
        return
    seen[id(value)] = value
    for key, part in _parts(value):
        if type(part) is int and part == id(value):  # as the wrapper of `torch.compile` keeps it
            state[f"{path}.{key}"] = "its own address"
        elif not CLOCKS.search(str(key)) and not str(key).startswith("__") or key == "__class__":  # noqa: RUF021
            _describe(part, f"{path}.{key}", state, seen, depth + 1)
