"""What the row sources in this process share: a loop over their blocks."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, add, leafwise
from tenalgos.core.block import Block
from tenalgos.core.memory import Scratch
from tenalgos.core.source import OnBlock, PerBlock, RowSource
from tenalgos.core.transfer import Home, load


class Span(NamedTuple):
    """What a source keeps about one block."""

    start: int
    stop: int
    scale: Array | None
    scratch: Scratch


class LocalSource(RowSource):
    """State is a list, with an item for each block."""

    _spans: list[Span]

    def __len__(self) -> int:
        return len(self._spans)

    def map(self, function: OnBlock, *state: PerBlock | None) -> list[Any]:
        return list(self._each(function, state))

    def update(self, function: OnBlock, state: PerBlock | None) -> PerBlock:
        if state is None:
            return self.map(function, state)
        for i, value in enumerate(self._each(function, [state])):
            state[i] = value
        return state

    def reduce(
        self, function: OnBlock, *state: PerBlock | None, combine: Callable[[Any, Any], Any] = add
    ) -> Any:
        return reduce(combine, self._each(function, state))

    def map_and_add(self, function: OnBlock, *state: PerBlock | None) -> tuple[PerBlock, Any]:
        kept, total = [], None
        for value, share in self._each(function, state):
            kept.append(value)
            total = share if total is None else add(total, share)
        return kept, total

    def collect(self, home: Home, function: OnBlock, *state: PerBlock | None) -> Any:
        def without_padding(ops: Backend, block: Block, *values: Any) -> Any:
            result = function(ops, block, *values)
            if block.length == block.values.shape[0]:
                return result
            if home.ops.xp is np:  # slicing is free on the host, and compiles on some devices
                result = leafwise(ops.to_host, result)
            return leafwise(lambda array: array[: block.length, ...], result)

        return home.assemble(self._each(without_padding, state), self.n_rows)

    def split(self, vector: Array, dtype: DType = None) -> list[Array]:
        dtype = self.ops.wide if dtype is None else dtype
        return [self._load(vector[s.start : s.stop], dtype) for s in self._spans]

    @abstractmethod
    def _block(self, span: Span) -> Block: ...

    def _each(self, function: OnBlock, state: Sequence[PerBlock | None]) -> Iterator[Any]:
        columns = [repeat(None) if column is None else column for column in state]
        return map(function, repeat(self.ops), map(self._block, self._spans), *columns)

    def _load(self, array: Array, dtype: DType) -> Array:
        return load(self.ops, array, dtype, self.ops.padded(array.shape[0]))
