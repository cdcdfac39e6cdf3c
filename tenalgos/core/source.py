"""The row source: how algorithms see data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from tenalgos.core.backend import Array, Backend, DType, HostArray
from tenalgos.core.transfer import Home

type PerBlock = Any  # a value for each block, which stays beside it; only the source reads it
type OnBlock = Callable[..., Any]  # function(ops, block, *state of that block)
type Combine = Callable[[Any, Any], Any]


class RowSource(ABC):
    """Rows served in blocks on a backend's device.

    A function may run in another process, and more than once. So it changes nothing but the
    block's scratch, and refers to no source and to nothing as large as the rows.
    """

    ops: Backend
    n_rows: int
    n_features: int
    dtype: DType  # of the blocks
    holds_entries: bool = False  # whether blocks are sparse `Entries`
    is_remote: ClassVar[bool] = False  # if so, a pass is slow to start, and runs in no set order

    @abstractmethod
    def __len__(self) -> int:
        """The number of blocks."""

    @abstractmethod
    def map(self, function: OnBlock, *state: PerBlock | None) -> PerBlock:
        """The function's result for each block."""

    def update(self, function: OnBlock, state: PerBlock | None) -> PerBlock:
        """`map`, which may use up the old state so as not to hold both at once."""
        return self.map(function, state)

    @abstractmethod
    def reduce(
        self, function: OnBlock, *state: PerBlock | None, combine: Combine | None = None
    ) -> Any:
        """The results combined in row order; by default, added up in any order."""

    @abstractmethod
    def map_and_add(self, function: OnBlock, *state: PerBlock | None) -> tuple[PerBlock, Any]:
        """For a function that gives a pair: `map` of the first and `reduce` of the second."""

    @abstractmethod
    def collect(self, home: Home, function: OnBlock, *state: PerBlock | None) -> Any:
        """The function's per-row results, as whole arrays of the caller's."""

    @abstractmethod
    def split(self, vector: Array, dtype: DType = None) -> PerBlock:
        """One number per row, wide by default, cut and padded like the blocks."""


class MatrixSource(RowSource):
    """The rows of a matrix.

    Attributes:
        unit_length: Whether each row is served divided by its length, for the cosine metric.
        largest: The largest magnitude of any cell, if the source checks them.
        stays_sparse: Whether blocks are SciPy matrices. Only those may meet probes that are.
    """

    unit_length: bool
    largest: float
    stays_sparse: bool = False

    @abstractmethod
    def take(self, rows: HostArray) -> Array:
        """The rows with the given numbers, as `points` gives them."""

    @abstractmethod
    def subset(self, rows: HostArray) -> "MatrixSource":
        """A source, in this process, of the rows with the given numbers."""
