"""The row source: how algorithms see data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, add, leafwise
from tenalgos.core.block import Block, pad
from tenalgos.core.memory import Scratch
from tenalgos.core.transfer import Home, move

PerBlock: TypeAlias = Sequence[Any]  # one value for each block, which stays beside that block


class Span(NamedTuple):
    """What a source keeps about one block."""

    start: int
    stop: int
    scale: Array | None
    scratch: Scratch


class RowSource(ABC):
    """Rows served in blocks on a backend's device."""

    ops: Backend
    n_rows: int
    n_features: int
    dtype: DType  # of the blocks
    _spans: list[Span]

    def __len__(self) -> int:
        """The number of blocks."""
        return len(self._spans)

    def map(self, function: Callable[..., Any], *state: PerBlock | None) -> PerBlock:
        """`function(ops, block, *state of that block)` for each block."""
        return list(self._each(function, state))

    def update(self, function: Callable[..., Any], state: list[Any]) -> None:
        """Replace `state` by `map(function, state)`, without holding both at once."""
        for i, value in enumerate(self._each(function, [state])):
            state[i] = value

    def reduce(
        self,
        function: Callable[..., Any],
        *state: PerBlock | None,
        combine: Callable[[Any, Any], Any] = add,
    ) -> Any:
        """The results of `map`, combined in row order."""
        return reduce(combine, self._each(function, state))

    def collect(self, home: Home, function: Callable[..., Any], *state: PerBlock | None) -> Any:
        """The per-row results of `map`, as whole arrays of the caller's."""

        def without_padding(ops: Backend, block: Block, *values: Any) -> Any:
            result = function(ops, block, *values)
            if block.length == block.values.shape[0]:
                return result
            if home.ops.xp is np:  # slicing is free on the host, and compiles on some devices
                result = leafwise(ops.to_host, result)
            return leafwise(lambda array: array[: block.length, ...], result)

        return home.assemble(self._each(without_padding, state), self.n_rows)

    def gather(self, home: Home, state: PerBlock) -> Any:
        """Per-row state as one array of the caller's."""
        return self.collect(home, lambda ops, block, values: values, state)

    def split(self, vector: Array, dtype: DType = None) -> PerBlock:
        """One number per row, wide by default, cut and padded like the blocks."""
        dtype = self.ops.wide if dtype is None else dtype
        return [self._load(vector[s.start : s.stop], dtype) for s in self._spans]

    @abstractmethod
    def _block(self, span: Span) -> Block: ...

    def _each(
        self, function: Callable[..., Any], state: Sequence[PerBlock | None]
    ) -> Iterator[Any]:
        columns = [repeat(None) if column is None else column for column in state]
        return map(function, repeat(self.ops), map(self._block, self._spans), *columns)

    def _load(self, array: Array, dtype: DType) -> Array:
        return load(self.ops, array, dtype, self.ops.padded(array.shape[0]))


def load(ops: Backend, array: Array, dtype: DType, length: int) -> Array:
    """`move`, with rows of zeros added up to `length`."""
    if length == array.shape[0]:
        return move(ops, array, dtype)
    if isinstance(array, np.ndarray):
        padded = np.zeros((length, *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return move(ops, padded, dtype)
    return pad(ops, move(ops, array, dtype), length=length)
