"""Streams and events. Work is done by the time a call returns, so there is never anything to wait for."""

from __future__ import annotations

import itertools
import time
from typing import Any

import torch
from torch.cuda._utils import _get_device_index

from nbguard.virtual.machine import Gpu, as_device, machine
from nbguard.virtual.tracebacks import frameless

_CUDA = 1  # c10::DeviceType
_stream_ids = itertools.count(1)


@frameless
def synchronize(index: int | None = None) -> None:
    machine.wait(machine.gpu(index))


def _gpu_or_current(index: int | None) -> Gpu:
    """For a stream, a negative ordinal means the current GPU."""
    return machine.gpu(None if index is None or index < 0 else index)


class Stream:
    device_type = _CUDA

    def __init__(
        self,
        device: Any = None,
        priority: int = 0,
        *,
        stream_id: int | None = None,
        device_index: int | None = None,
        device_type: int = _CUDA,
    ) -> None:
        gpu = _gpu_or_current(device_index if device is None else _get_device_index(device, optional=True))
        self.device, self.device_index, self.priority = gpu.device, gpu.index, priority
        self.stream_id = self.cuda_stream = next(_stream_ids) if stream_id is None else stream_id
        self._outer: list[tuple[int, Stream]] = []

    def query(self) -> bool:
        self.synchronize()
        return True

    def synchronize(self) -> None:
        synchronize(self.device_index)

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        self._outer.append((machine.thread.current_index, current_stream(self.device_index)))
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        index, stream = self._outer.pop()
        set_stream(stream)
        machine.thread.current_index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        self.device: torch.device | None = None
        self._timed = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self.device = (stream or current_stream()).device
        self.wait(stream)
        self._recorded_at = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        frameless(machine.launch)(machine.gpu((stream or current_stream()).device_index))

    def query(self) -> bool:
        self.synchronize()
        return True

    def synchronize(self) -> None:
        if self.device is not None:
            synchronize(self.device.index)

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds."""
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        self.synchronize()
        return (end_event._recorded_at - self._recorded_at) * 1000


def current_stream(index: int | None = None) -> Stream:
    index = _gpu_or_current(index).index
    chosen: Stream | None = machine.thread.streams.get(index)
    return Stream(stream_id=0 if chosen is None else chosen.stream_id, device_index=index)


def set_stream(stream: Stream) -> None:
    """Like CUDA's, it makes the stream's device current too."""
    machine.thread.streams[stream.device_index] = stream
    machine.thread.current_index = stream.device_index


class _OnAnyDevice(type):
    """`torch.Stream` and `torch.Event`, which are the accelerator's unless they are given another device."""

    own: type
    on_gpu: type

    def __call__(cls, device: Any = None, *args: Any, **options: Any) -> Any:
        if device is not None and as_device(device).type != "cuda":
            return cls.own(device, *args, **options)
        return Stream(device, *args, **options) if cls.on_gpu is Stream else Event(*args, **options)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.own) or type(instance) is cls.on_gpu

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.own) or subclass in (cls, cls.on_gpu)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.own, name)


AnyStream = _OnAnyDevice("Stream", (), {"own": torch.Stream, "on_gpu": Stream, "__module__": "torch"})
AnyEvent = _OnAnyDevice("Event", (), {"own": torch.Event, "on_gpu": Event, "__module__": "torch"})
