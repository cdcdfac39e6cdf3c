"""The real CuPy with no card: its kernels do nothing, and NumPy supplies each call's values.

So CuPy itself judges every call's arguments, and chooses each result's type, shape and layout.
There are two cards with no access to each other. Importing this changes CuPy for good, so only a
process of its own may do it. The hooks are private to CuPy.
"""

import ctypes
import os
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
from cuda import pathfinder
from cupy_backends.cuda import libs
from cupy_backends.cuda.api import driver, runtime

_C_TYPES = {"int": ctypes.c_int, "unsigned int": ctypes.c_uint, "PyObject *": ctypes.py_object}
_ATTRIBUTES = {10: 32, 75: 9, 76: 0, 88: 0}  # warp, major, minor, and access to pageable memory
_OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul"
_SPECIAL = "neg abs invert lt le gt ge eq ne getitem setitem copy deepcopy"
_METHODS = "astype copy reshape ravel flatten fill take sum min max any all tolist"
_CARD = {"name": b"No card", "major": 9, "minor": 0, "warpSize": 32, "totalGlobalMem": 85 * 10**9}
_SIZED_BY_VALUES = {"nonzero", "bincount", "__getitem__"}

_thread, _memory = threading.local(), {}


def _allocate(n_bytes, *flags):
    block = np.zeros(n_bytes, np.uint8)
    _memory[block.ctypes.data] = block
    return block.ctypes.data


def _copy(target, source, n_bytes, *rest):
    ctypes.memmove(target, source, n_bytes)


def _copy_across(target, target_card, source, source_card, n_bytes, *stream):
    ctypes.memmove(target, source, n_bytes)


# What CUDA's calls do. Any other does nothing.
CUDA = {
    **dict.fromkeys(["malloc", "hostAlloc"], _allocate),
    **dict.fromkeys(["free", "freeHost"], _memory.pop),
    **dict.fromkeys(["memcpy", "memcpyAsync"], _copy),
    **dict.fromkeys(["memcpyPeer", "memcpyPeerAsync"], _copy_across),
    "getDeviceCount": lambda: 2,
    "getDevice": lambda: getattr(_thread, "card", 0),
    "setDevice": lambda number: setattr(_thread, "card", number),
    "deviceGetAttribute": lambda attribute, number: _ATTRIBUTES.get(attribute, 1024),
    "getDeviceProperties": lambda number: _CARD,
    "driverGetVersion": lambda: 12080,
    "eventQuery": lambda event: 0,
    "pointerGetAttributes": lambda pointer: runtime.PointerAttributes(0, 0, 0, 0),
}


def _call_cuda(name, *arguments):
    return CUDA[name](*arguments) if name in CUDA else 0


def _intercept(module):
    """Cython's modules call each other through capsules, each named for its C signature."""
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    for name, capsule in module.__pyx_capi__.items():
        signature = repr(capsule).split('"')[1]
        result, is_function, parameters = signature.partition("(")
        if not is_function:
            continue
        parameters = parameters.partition("int __pyx_skip_dispatch")[0].split(", ")[:-1]
        kinds = [
            _C_TYPES.get(kind, ctypes.c_ssize_t)
            for kind in ["PyObject *" if "*" in result else result.strip(), *parameters]
        ]
        setattr(module, name, partial(_call_cuda, name))
        contents = ctypes.PYFUNCTYPE(*kinds)(getattr(module, name)), signature.encode()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(contents))  # a capsule does not own these
        module.__pyx_capi__[name] = new_capsule(*contents, None)


class _Library:
    """Its constants are 0, and its functions do nothing."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 0 if name.startswith("CU") else lambda *arguments: 0


os.environ["CUPY_ACCELERATORS"] = ""
_intercept(runtime)
_intercept(driver)
pathfinder.find_nvidia_header_directory = lambda library: ""
for _name in ("cublas", "cusparse"):
    setattr(libs, _name, sys.modules.setdefault(f"{libs.__name__}.{_name}", _Library()))

import cupy  # noqa: E402

cupy.cuda.compiler._compile_module_with_cache = lambda *a, **k: cupy.cuda.function.Module()
cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = lambda *arguments: None
cupy.cuda.set_allocator(None)  # so that what no kernel wrote reads as 0


def on_host(value):
    """NumPy's view of the memory of a CuPy array; anything else as it is."""
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(on_host, value))
    if not isinstance(value, cupy.ndarray):
        return value
    if not value.size:
        return np.empty(value.shape, value.dtype)
    layout = value.__cuda_array_interface__
    return np.asarray(SimpleNamespace(owner=value, __array_interface__=layout))


def _filled(name, result, values):
    if isinstance(result, tuple):
        return tuple(_filled(name, *pair) for pair in zip(result, values, strict=True))
    if not isinstance(result, cupy.ndarray | np.ndarray):
        return values
    if name in _SIZED_BY_VALUES and result.shape != values.shape:
        result = cupy.ndarray(values.shape, result.dtype)
    assert (result.shape, result.dtype.name) == (values.shape, values.dtype.name), name
    on_host(result)[...] = values
    return result


def _with_values(name, real, twin):
    def call(*arguments, **options):
        if getattr(_thread, "is_inside", False):
            return real(*arguments, **options)
        _thread.is_inside = True
        try:
            if (result := real(*arguments, **options)) is NotImplemented:
                return result
            values = twin(*on_host(arguments), **{k: on_host(v) for k, v in options.items()})
            return _filled(name, result, values)
        finally:
            _thread.is_inside = False

    return call


for _name, _real in list(vars(cupy).items()):
    _twin, _is_function = vars(np).get(_name, _real), callable(_real) and type(_real) is not type
    if _is_function and _twin is not _real and not _name.startswith(("_", "empty")):
        setattr(cupy, _name, _with_values(_name, _real, _twin))
_sided = [side + operator for operator in _OPERATORS.split() for side in ("", "r", "i")]
for _name in [*_METHODS.split(), *(f"__{name}__" for name in _SPECIAL.split() + _sided)]:
    if _real := vars(cupy.ndarray.__base__).get(_name):
        setattr(cupy.ndarray, _name, _with_values(_name, _real, getattr(np.ndarray, _name)))
cupy.ndarray.get = _with_values("get", cupy.ndarray.get, lambda array, *a, **k: array)
