"""How kernels are compiled and cached, and how small work avoids waiting for the compiler."""

import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import overload

from tenalgos.core.backend import Backend, HostArray, Kernel
from tenalgos.core.block import Block
from tenalgos.kernels import criteria

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing. Without reference counts, threads that share an array do not contend.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# The criteria of trees are compiled from their portable definitions.
_FILES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(criteria.__file__)]
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_VERSION = sha256(_SOURCES).hexdigest()[:8]

# Integer casts for compiled code. An unsigned index spares Numba's test for a negative one.
signed: Callable[[Any], Any] = np.int64
unsigned: Callable[[Any], Any] = np.uint64

_may_compile: ContextVar[bool] = ContextVar("tenalgos_may_compile", default=True)
_uncached: set[Hashable] = set()


def inline(function: Function) -> Function:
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


def compiled(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # Numba names cache files after the function, and notices no change to the files it draws on.
    function.__qualname__ += f"_{_VERSION}"
    dispatcher = njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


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


event.register("numba:compile", _CompilerWatch())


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
