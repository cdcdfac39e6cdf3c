"""As much of CuPy as the backend calls outside the array API, with two imaginary cards."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

MEMORY = [85 * 10**9, 8 * 10**9]


class Launch(NamedTuple):
    cubin: Path
    name: str
    grid: tuple
    block: tuple
    arguments: tuple
    shared_mem: int
    shared_allowed: int


@dataclass
class DeviceArray:
    data: SimpleNamespace
    dtype: np.dtype
    flags: object


def on_device(value):
    """A NumPy array as the launcher sees CuPy's; anything else as it is."""
    if not isinstance(value, np.ndarray):
        return value
    return DeviceArray(SimpleNamespace(ptr=value.ctypes.data), value.dtype, value.flags)


class CUDARuntimeError(RuntimeError):
    pass


class Stream:
    """It does its work as late as CUDA may: only when the host waits for it."""

    def __init__(self, log, non_blocking=False):
        self.log, self.name, self.queue, self.n_done = (
            log,
            "copy" if non_blocking else "main",
            [],
            0,
        )

    def enqueue(self, work):
        self.queue.append(work)

    def run_to(self, length):
        while self.n_done < length:
            self.n_done += 1
            self.queue[self.n_done - 1]()

    def record(self):
        return Event(self, len(self.queue))

    def wait_event(self, event):
        self.enqueue(lambda: event.stream.run_to(event.length))

    def synchronize(self):
        self.log.append(f"host waits for {self.name}")
        self.run_to(len(self.queue))


class Event(NamedTuple):
    stream: Stream
    length: int

    def synchronize(self):
        self.stream.log.append(f"host waits for {self.stream.name} {self.length}")
        self.stream.run_to(self.length)


class Pinned(bytearray):
    pass


class Allocated(np.ndarray):
    """What `cupy.empty` gives."""

    def set(self, arr, stream):
        assert (arr.dtype, arr.shape, arr.flags.c_contiguous) == (self.dtype, self.shape, True)
        memory = arr.base.base
        assert isinstance(memory, Pinned)
        stream.log.append(f"send buffer {memory.number}")
        stream.enqueue(lambda: np.copyto(self, arr))


def mock_cupy():
    launches, loads, current, log = [], [], [0], []
    main_stream, pinned = Stream(log), []
    pool = SimpleNamespace(limit=0, used=3 * 10**9, unused=10**9)

    def alloc_pinned_memory(size):
        memory = Pinned(size)
        memory.number = len(pinned)
        pinned.append(size)
        return memory

    class Device:
        __hash__ = None

        def __init__(self, number):
            self.id = number

        def __eq__(self, other):
            return isinstance(other, Device) and self.id == other.id

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *error):
            current.pop()

    class RawKernel:
        __slots__ = "max_dynamic_shared_size_bytes", "name", "path"

        def __init__(self, path, name):
            self.path, self.name, self.max_dynamic_shared_size_bytes = path, name, 48 * 1024

        def __call__(self, grid, block, args, *, shared_mem=0):
            allowed = self.max_dynamic_shared_size_bytes
            launches.append(Launch(self.path, self.name, grid, block, args, shared_mem, allowed))

    def raw_module(*, path):
        loads.append(path)
        return SimpleNamespace(get_function=lambda name: RawKernel(Path(path), name))

    def properties(number):
        return {"name": b"Mock GPU", "major": 9, "minor": 0, "totalGlobalMem": MEMORY[number]}

    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: len(MEMORY),
        getDeviceProperties=properties,
        deviceGetPCIBusId=lambda number: f"0000:0{number}:00.0",
        driverGetVersion=lambda: 12080,
        memGetInfo=lambda: (MEMORY[current[-1]] - pool.used - pool.unused, MEMORY[current[-1]]),
    )
    return SimpleNamespace(
        __version__="14.2.0",
        ndarray=DeviceArray,
        RawModule=raw_module,
        empty=lambda shape, dtype: np.full(shape, np.nan, dtype).view(Allocated),
        get_default_memory_pool=lambda: SimpleNamespace(
            get_limit=lambda: pool.limit,
            used_bytes=lambda: pool.used,
            free_bytes=lambda: pool.unused,
        ),
        cuda=SimpleNamespace(
            Device=Device,
            runtime=runtime,
            Stream=partial(Stream, log),
            get_current_stream=lambda: main_stream,
            alloc_pinned_memory=alloc_pinned_memory,
        ),
        log=log,
        pinned=pinned,
        pool=pool,
        launches=launches,
        loads=loads,
        current=current,
    )
