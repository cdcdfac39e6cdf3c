"""What the row sources in this process share: a loop over their blocks."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, DType, HostArray, add, leafwise
from tenalgos.core.block import Block
from tenalgos.core.memory import Budget, Scratch
from tenalgos.core.source import Combine, OnBlock, PerBlock, RowSource
from tenalgos.core.transfer import Home, load, move

_LEAST_STATE = 2**12  # bytes of an array that are worth counting


class Span(NamedTuple):
    """What a source keeps about one block."""

    start: int
    stop: int
    scale: Array | None
    scratch: Scratch


@dataclass(frozen=True)
class _Parked:
    """State that the device has no room for."""

    array: HostArray


class LocalSource(RowSource):
    """State is a list, with an item for each block. Under a limit, some may lie in a file."""

    _spans: list[Span]

    def __len__(self) -> int:
        return len(self._spans)

    def map(self, function: OnBlock, *state: PerBlock | None) -> list[Any]:
        return list(map(self._held, self._each(function, state)))

    def update(self, function: OnBlock, state: PerBlock | None) -> PerBlock:
        if state is None:
            return self.map(function, state)
        for i, value in enumerate(self._each(function, [state])):
            state[i] = None
            state[i] = self._held(value)
        return state

    def reduce(
        self, function: OnBlock, *state: PerBlock | None, combine: Combine | None = None
    ) -> Any:
        return reduce(combine or add, self._each(function, state))

    def map_and_add(self, function: OnBlock, *state: PerBlock | None) -> tuple[PerBlock, Any]:
        kept, total = [], None
        for value, share in self._each(function, state):
            kept.append(self._held(value))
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

        def parts() -> Iterator[Any]:
            for span, part in zip(self._spans, self._each(without_padding, state), strict=True):
                if state and span.start == 0 and self._budget.is_strict:
                    self._give_way(_bytes_of(part) * self.n_rows // span.stop, state)
                yield part

        return home.assemble(parts(), self.n_rows)

    def split(self, vector: Array, dtype: DType = None) -> list[Array]:
        dtype = self.ops.wide if dtype is None else dtype
        return [self._held(self._load(vector[s.start : s.stop], dtype)) for s in self._spans]

    @abstractmethod
    def _block(self, span: Span) -> Block: ...

    def _each(self, function: OnBlock, state: Sequence[PerBlock | None]) -> Iterator[Any]:
        columns: list[Any] = [repeat(None) if column is None else column for column in state]
        if self._budget.is_strict:
            columns = [map(self._at_hand, column) for column in columns]
        return map(function, repeat(self.ops), self._blocks(), *columns)

    def _blocks(self) -> Iterator[Block]:
        return map(self._block, self._spans)

    @property
    def _budget(self) -> Budget:
        return self._spans[0].scratch.budget

    def _held(self, state: Any, evicted: bool = False) -> Any:
        """A block's state, counted against the limit. What has no room goes to a temporary file."""
        budget = self._budget
        if not budget.is_strict or isinstance(state, Block):
            return state

        def held(leaf: Any) -> Any:
            is_small = _bytes_of(leaf) < _LEAST_STATE
            if is_small or (not budget.counts(leaf) if evicted else budget.admits(leaf)):
                return leaf
            copy = budget.spilled(self.ops.to_host(leaf))
            return copy if isinstance(leaf, np.ndarray) else _Parked(copy)

        return leafwise(held, state)

    def _at_hand(self, state: Any) -> Any:
        return leafwise(lambda s: move(self.ops, s.array) if isinstance(s, _Parked) else s, state)

    def _give_way(self, n_bytes: int, state: Sequence[PerBlock | None]) -> None:
        """Make room for a result, as it often is the state over again."""
        for column in filter(None, state):
            for i in reversed(range(len(column))):
                if self._budget.make_room(n_bytes, at_any_cost=True):
                    return
                column[i] = self._held(column[i], evicted=True)

    def _load(self, array: Array, dtype: DType) -> Array:
        return load(self.ops, array, dtype, self.ops.padded(array.shape[0]))


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
