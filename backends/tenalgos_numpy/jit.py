"""How kernels are compiled, and how small work avoids waiting for the compiler."""

import os
import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from tenalgos.core.backend import Backend, HostArray, Kernel
from tenalgos.core.block import Block
from tenalgos_numpy import threads
from tenalgos_numpy.cache import KernelCache

# Kernels allocate nothing. Without reference counts, threads that share an array do not contend.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_COMPILER_BYTES = 2**27  # LLVM ends the process if it is refused memory

# Integer casts for compiled code. An unsigned index spares Numba's test for a negative one.
signed: Callable[[Any], Any] = np.int64
unsigned: Callable[[Any], Any] = np.uint64

_may_compile: ContextVar[bool] = ContextVar("tenalgos_may_compile", default=True)
_uncached: set[Hashable] = set()


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A piece of compiled kernels."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function))


def by_type(choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A piece of compiled kernels whose body `choose` picks by the type of its first argument."""

    def function(*arguments: Any) -> Any:
        raise TypeError("This runs only in compiled code.")

    @overload(function, jit_options={"forceinline": True, **OPTIONS}, strict=False)  # type: ignore[untyped-decorator]
    def body(first: Any, *rest: Any) -> Any:
        return choose(first)

    return function


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL, and its machine code is kept on disk."""
    dispatcher = njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    prepare = partial(_within_memory, dispatcher._compile_for_args)
    # A KeyboardInterrupt inside Numba can be lost in a callback, or leave it half set up.
    dispatcher._compile_for_args = partial(threads.uninterrupted, prepare)
    return cast(Function, dispatcher)


def _within_memory(compile_or_load: Callable[..., Any], *arguments: Any) -> Any:
    if threads.has_room(_COMPILER_BYTES):
        return compile_or_load(*arguments)
    if not _may_compile.get():
        raise _NotCachedError
    raise MemoryError(
        f"Loading a kernel needs {_COMPILER_BYTES >> 20} MiB to spare; raise this process's "
        "memory cap (ulimit -v), or set TENALGOS_KERNELS=portable."
    )


def frozen(array: HostArray) -> HostArray:
    """A read-only view. Numba would compile once for writable and once for read-only input."""
    view = array.view()
    view.setflags(write=False)
    return view


class _NotCachedError(Exception):
    pass


class _CompilerWatch(event.Listener):  # type: ignore[misc]
    """Numba raises this event only once it has found nothing on disk."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not started.data["dispatcher"].py_func.__module__.startswith("tenalgos"):
            return
        if not _may_compile.get():
            raise _NotCachedError
        _uncached.clear()
        if not self.announced and sys.stderr is not None and sys.stderr.isatty():
            self.announced = True
            print("tenalgos: compiling kernels for this machine, once.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


class _PassWatch(event.Listener):  # type: ignore[misc]
    """Between two passes, the compiler can stop cleanly."""

    def on_start(self, started: Any) -> None:
        threads.stop_if_abandoned()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilerWatch())
event.register("numba:run_pass", _PassWatch())
if hasattr(os, "register_at_fork"):  # a child would wait for ever for a compiling thread
    _held, _free = global_compiler_lock.acquire, global_compiler_lock.release
    os.register_at_fork(before=_held, after_in_parent=_free, after_in_child=_free)


def stored_cells(data: Any) -> Any:
    """The array behind a kernel's first argument: a block, a tuple of arrays or an array."""
    values = data.values if isinstance(data, Block) else data
    return values[0] if isinstance(values, tuple) else values


def unless_uncached(is_small: Callable[..., bool], fused: Kernel) -> Kernel:
    """`fused`, declining small work for which it would have to compile."""

    @wraps(fused)
    def run(ops: Backend, data: Any, *rest: Any, **constants: Any) -> Any:
        if ops.kernels == "fused" or not is_small(data, *rest, **constants):
            return fused(ops, data, *rest, **constants)
        values = stored_cells(data)
        # Looking on disk is slow, so a miss is remembered for work that takes the same route.
        variant = fused, values.dtype, values.shape[1:], values.shape[0].bit_length()
        if variant in _uncached:
            return NotImplemented
        token = _may_compile.set(False)
        try:
            return fused(ops, data, *rest, **constants)
        except _NotCachedError:
            _uncached.add(variant)
            return NotImplemented
        finally:
            _may_compile.reset(token)

    return run
