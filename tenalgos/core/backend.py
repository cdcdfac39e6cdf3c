"""The backend base class, and the two decorators through which array code meets a backend.

Array code takes the backend as its first argument, called `ops`. The base class runs all of it on
any array API library; a subclass only makes it faster.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, reduce, wraps
from operator import itemgetter
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from tenalgos.core.host_memory import free_host_bytes

type Array = Any  # of any array API library; the standard ships no static type
type DType = Any
type HostArray = NDArray[Any]
type Kernel = Callable[..., Any]
type KernelChoice = Literal["auto", "portable", "fused"]

KERNELS: dict[str, Kernel] = {}


class BackendError(ValueError):
    """The backend that was asked for is unknown or cannot run here."""


@dataclass(frozen=True)
class Backend:
    """An array library on one device, with whatever kernels it does better than the portable ones.

    Attributes:
        kernels: Whether fused kernels are always used, never used, or used when they pay.
        block_bytes: The most input that one kernel call is given.
        tile_bytes: The size that portable kernels aim at for one temporary array.
    """

    name: str
    xp: Any
    device: Any
    kernels: KernelChoice = "auto"
    block_bytes: int = 128 * 2**20
    tile_bytes: int = 4 * 2**20

    native: ClassVar[Mapping[Kernel, Kernel]] = {}  # library calls for primitives; always used
    compiles_each_shape: ClassVar[bool] = False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def describe(self) -> str:
        """The library, its version and the device, in a line."""
        return f"{self.name} on {self.device}"

    def fused(self, kernel: Kernel) -> Kernel | None:
        """This backend's fused replacement for `kernel`, if it has one."""
        return None

    def fuses(self, kernel: Kernel) -> bool:
        return self.kernels != "portable" and self.fused(kernel) is not None

    def for_long_work(self) -> Self:
        """The backend for calls that are each small, but so many that compiling for them pays."""
        return self

    def keeps_sparse(self, density: float) -> bool:
        """Whether it wants rows this sparse left so on the host, for distances."""
        return False

    @property
    def takes_entries(self) -> bool:
        """Whether it can work on the stored cells of sparse rows, which takes scatters."""
        return KERNELS.get("scatter_add") in self.native and self.xp.finfo(self.wide).bits == 64

    def as_csr(self, matrix: Any, on_host: bool) -> Any:
        """A sparse matrix of this library as SciPy's CSR or, unless `on_host`, as one like it."""
        return matrix.tocsr()

    def compile(self, step: Kernel) -> Kernel:
        """`step` in the form in which this backend runs it best."""
        return step

    def scope(self) -> AbstractContextManager[object]:
        """The thread-local settings under which all array code runs."""
        return np.errstate(all="ignore")  # shortlists may overflow; their bounds allow for it

    @cached_property
    def wide(self) -> DType:
        """The float type of sums and exact distances: float64 wherever the device has it."""
        return self.widest("float64", "float32")

    @cached_property
    def index(self) -> DType:
        """The integer type of row numbers."""
        return self.widest("int64", "int32")

    @property
    def prefers_few_calls(self) -> bool:
        """Whether a call costs more than much arithmetic, as on a GPU, whose tiles are large."""
        return self.tile_bytes >= 2**24

    @property
    def has_own_memory(self) -> bool:
        """Whether host data must be sent to the device, which is best done while it computes."""
        return False

    def free_bytes(self) -> int:
        """The memory that new arrays on the device can have."""
        return free_host_bytes()

    def receiver(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Kernel:
        """`from_host` for one array of this shape, to be called on another thread meanwhile."""

        def receive(array: HostArray) -> Array:
            with self.scope():
                return self.from_host(np.asarray(array, dtype, order="C"))

        return receive

    def widest(self, *names: str) -> DType:
        """The first of the named types that the device has under the current settings."""
        offered = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return next(offered[name] for name in names if name in offered)

    def from_host(self, array: HostArray) -> Array:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Array) -> HostArray:
        if self.xp.isdtype(array.dtype, "real floating") and self.xp.finfo(array.dtype).bits < 32:
            array = self.xp.astype(array, self.xp.float32)  # NumPy has no bfloat16
        return np.from_dlpack(array, device="cpu")

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def contiguous(self, array: Array) -> Array:
        """`array` in the memory layout that this backend's kernels expect."""
        return array

    def arange(self, stop: int, dtype: DType = None) -> Array:
        dtype = self.index if dtype is None else dtype
        return self.xp.arange(stop, dtype=dtype, device=self.device)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def identity(self, size: int) -> Array:
        return self.cast(self.arange(size)[:, None] == self.arange(size), self.wide)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        with self.scope():
            return self.xp.empty(shape, dtype=dtype, device=self.device)

    def sliceable(self, array: Array) -> Array:
        """An array of this library, or a view of it from which blocks are cheaper to cut."""
        return array

    def cuts(self, n_rows: int, most: int) -> Sequence[int]:
        """Where to cut `n_rows` into blocks of at most `most` rows; both ends are included."""
        return [*range(0, n_rows, most), n_rows]

    def padded(self, n_rows: int) -> int:
        """The length to which a block of `n_rows` is padded, so that few shapes are compiled."""
        return n_rows

    def coarse(self, length: int) -> int:
        """Like `padded`, with far fewer sizes, for lengths that change during one call."""
        if not self.compiles_each_shape:
            return length
        return 1 << 2 * max(((length - 1).bit_length() + 1) // 2, 4)

    def tile_rows(self, row_bytes: int, multiple: int = 1) -> int:
        """How many rows fill a tile: `multiple` times a power of two."""
        fitting = max(self.tile_bytes // (row_bytes * multiple), 1)
        return multiple * power_below(fitting)

    def map_tiles(self, function: Kernel, rows: int, *arrays: Array) -> Any:
        """Apply `function` to `rows` rows of the arrays at a time, and join the results."""
        parts = [function(*tile) for tile in tiles(rows, arrays)]
        return parts[0] if len(parts) == 1 else leafwise(lambda *a: self.xp.concat(a), *parts)

    def sum_tiles(self, function: Kernel, rows: int, *arrays: Array) -> Any:
        """Apply `function` to `rows` rows of the arrays at a time, and add the results."""
        return reduce(add, (function(*tile) for tile in tiles(rows, arrays)))

    def repeat(self, advance: Kernel, state: Any, goes_on: Kernel) -> Any:
        """`advance` the state, of fixed shapes, for as long as `goes_on(state)`."""
        while goes_on(state):
            state = advance(state)
        return state


def tiles(rows: int, arrays: Sequence[Array]) -> Iterator[list[Array]]:
    """Slices of `rows` rows from each array, or tuple of arrays, in turn; None stays None."""
    length = arrays[0].shape[0]
    for start in range(0, length, rows):
        cut = itemgetter((slice(start, min(start + rows, length)), ...))
        yield [None if array is None else leafwise(cut, array) for array in arrays]


def power_below(count: int) -> int:
    """The largest power of two that is at most `count`."""
    return 1 << (count.bit_length() - 1)


def power_above(count: int) -> int:
    """The smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def leafwise(function: Kernel, *results: Any) -> Any:
    """Apply `function` to arrays, or leaf by leaf to plain or named tuples of them."""
    if not isinstance(results[0], tuple):
        return function(*results)
    rebuild = getattr(results[0], "_make", tuple)
    return rebuild(leafwise(function, *fields) for fields in zip(*results, strict=True))


def add(first: Any, second: Any) -> Any:
    return leafwise(lambda a, b: a + b, first, second)


def step[Function: Kernel](definition: Function) -> Function:
    """Mark array code that a backend may compile.

    A step is pure, reads nothing back from the device and has no shape that depends on values.
    Its positional arguments are data; its keyword-only arguments are compile-time constants.
    """

    @wraps(definition)
    def run(ops: Backend, *data: Any, **constants: Any) -> Any:
        return ops.compile(definition)(ops, *data, **constants)

    return cast(Function, run)


def kernel[Function: Kernel](definition: Function) -> Function:
    """Mark the portable definition of an operation that a backend may replace.

    A replacement takes the same arguments and gives the same answer, or returns `NotImplemented`
    to leave a call to the definition.
    """

    @wraps(definition)
    def run(ops: Backend, *data: Any, **constants: Any) -> Any:
        fused = None if ops.kernels == "portable" else ops.fused(run)
        for replacement in (fused, ops.native.get(run)):
            if replacement is not None:
                result = replacement(ops, *data, **constants)
                if result is not NotImplemented:
                    return result
        return definition(ops, *data, **constants)

    KERNELS[definition.__name__] = run
    return cast(Function, run)
