"""As much of CuPy as the backend calls outside the array API, with two imaginary cards."""

from dataclasses import dataclass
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


def mock_cupy():
    launches, loads, current = [], [], [0]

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
    )
    return SimpleNamespace(
        __version__="14.2.0",
        ndarray=DeviceArray,
        RawModule=raw_module,
        cuda=SimpleNamespace(Device=Device, runtime=runtime),
        launches=launches,
        loads=loads,
        current=current,
    )
