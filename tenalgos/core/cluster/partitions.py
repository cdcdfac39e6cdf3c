"""Rows in the partitions of a Dask collection.

`map_parts`, `from_parts` and `beside` take such rows, or rows in memory as a single part, so that
what prepares an algorithm's input is written once for both.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.cluster import passes
from tenalgos.core.cluster.passes import Outcome, Pass, Task
from tenalgos.core.memory import has_room
from tenalgos.core.selection import get_backend, is_array, is_dask
from tenalgos.core.transfer import to_host

OUR_ARRAYS = "tenalgos-"  # how their names start
_DISK_SHUFFLE = "zpartd-"  # in the key of its store


class Measure(NamedTuple):
    length: int
    n_bytes: int
    figures: Any  # of a part that has rows


@dataclass(frozen=True, eq=False)
class Partitions:
    """The parts that have rows.

    Attributes:
        lengths: Of all the caller's partitions, the empty ones included.
        view: What turns a part's stored value into the one that functions get.
    """

    parts: Sequence[Task]
    lengths: Sequence[int]
    n_bytes: int
    view: Callable[[Any], Any] | None = None

    @staticmethod
    def measured(
        collection: Any, figures: Callable[[Any], Any] | None = None
    ) -> tuple["Partitions", list[Any]]:
        """Load a collection onto its workers. Also returns the `figures` of each part."""

        def measure(part: Any) -> Outcome:
            from dask.sizeof import sizeof

            length = length_of(part)
            found = figures(part) if figures and length else None
            return Outcome(share=[Measure(length, sizeof(part), found)])

        parts = tasks_of(collection)
        on_cluster = passes.current_client() is not None
        if on_cluster:  # whose workers put on disk what they cannot hold
            parts = passes.persisted(parts)
        measures = Pass(measure, parts).total(passes.joined) if parts else []
        filled = [part for part, found in zip(parts, measures, strict=True) if found.length]
        lengths, n_bytes = [m.length for m in measures], sum(m.n_bytes for m in measures)
        if not on_cluster and has_room(get_backend("numpy"), n_bytes):
            filled = passes.persisted(filled)
        return Partitions(filled, lengths, n_bytes), [m.figures for m in measures if m.length]

    def __len__(self) -> int:
        return sum(self.lengths)

    @cached_property
    def bounds(self) -> list[int]:
        """Part i has the rows from `bounds[i]` to `bounds[i + 1]`."""
        return list(accumulate(filter(None, self.lengths), initial=0))

    def map(self, function: Callable[..., Any], *others: "Partitions | None") -> "Partitions":
        kept = self._pass(lambda *parts: Outcome(function(*parts)), others).kept_and_total()[0]
        return Partitions(kept, self.lengths, self.n_bytes)

    def fetch(self, function: Callable[..., Any], *others: "Partitions | None") -> list[Any]:
        each = self._pass(lambda *parts: Outcome(share=[function(*parts)]), others)
        return each.total(passes.joined)  # type: ignore[no-any-return]

    def viewed(self, function: Callable[[Any], Any]) -> Self:
        """Like `map`, but nothing is stored."""
        inner = self.view
        return replace(self, view=(lambda part: function(inner(part))) if inner else function)

    def ranges(self, bounds: Sequence[int]) -> Iterator[Task]:
        """The rows between each two of the bounds."""
        for start, stop in pairwise(bounds):
            first, last = np.searchsorted(self.bounds, [start, stop - 1], "right") - 1
            cut = slice(start - self.bounds[first], stop - self.bounds[first])
            yield passes.lazily(_joined, cut, *self.parts[first : last + 1])

    def with_gaps(self, tasks: Sequence[Task], filler: Any) -> list[Task]:
        """A task for each of the caller's partitions, given one for each that has rows."""
        filled = iter(tasks)
        return [next(filled) if length else passes.constant(filler) for length in self.lengths]

    def __reduce__(self) -> Any:
        raise TypeError("Partitions stay on their workers, and no function may refer to them.")

    def _pass(
        self, function: Callable[..., Outcome], others: Sequence["Partitions | None"]
    ) -> Pass:
        views = [None if each is None else each.view for each in (self, *others)]

        def on_part(part: Any, first_row: int, *rest: Any) -> Outcome:
            with naming_partition(first_row):
                pairs = zip(views, (part, *rest), strict=True)
                return function(*(view(value) if view else value for view, value in pairs))

        columns = ([None] * len(self.parts) if each is None else each.parts for each in others)
        return Pass(on_part, self.parts, self.bounds[:-1], *columns)


def map_parts(function: Callable[..., Any], rows: Any, *others: Any) -> Any:
    """`function(part, *the parts beside it)` in place of each part."""
    return rows.map(function, *others) if isinstance(rows, Partitions) else function(rows, *others)


def from_parts(function: Callable[..., Any], rows: Any, *others: Any) -> list[Any]:
    """Small results of `function(part, *the parts beside it)`, in row order."""
    is_split = isinstance(rows, Partitions)
    return rows.fetch(function, *others) if is_split else [function(rows, *others)]


def one_each(rows: Any, values: Sequence[Any]) -> Any:
    """A value for each part of the rows, to pass beside them."""
    if not isinstance(rows, Partitions):
        return values[0]
    return Partitions(list(map(passes.constant, values)), rows.lengths, 0)


def beside(rows: Any, values: Any, name: str) -> Any:
    """A value for each row, cut like the rows if they are `Partitions`."""
    if not isinstance(rows, Partitions) or values is None:
        return values
    if is_dask(values):
        values = Partitions.measured(values)[0]
    elif (values := to_host(values)).ndim == 0:
        values = np.broadcast_to(values, len(rows))
    _check_one_each(rows, values, name)
    if isinstance(values, Partitions):
        pieces = list(values.ranges(rows.bounds))
    else:
        pieces = [passes.constant(values[start:stop]) for start, stop in pairwise(rows.bounds)]
    kept = Pass(lambda _, piece: Outcome(piece), rows.parts, pieces).kept_and_total()[0]
    return Partitions(kept, rows.lengths, 8 * len(rows))


def fetched(rows: Any, values: Any, name: str) -> Any:
    """A value for each row, in this process."""
    if not (is_dask(values) and isinstance(rows, Partitions)):
        return values
    _check_one_each(rows, values := Partitions.measured(values)[0], name)
    return joined_arrays(values.fetch(lambda part: part))


def joined_arrays(parts: Sequence[Any]) -> HostArray:
    """NumPy itself would spell out numbers that are joined with text."""
    arrays = list(map(to_host, parts))
    is_mixed = len({array.dtype.kind in "SU" for array in arrays}) > 1
    return np.concatenate(arrays, dtype=object if is_mixed else None)


def tasks_of(collection: Any) -> list[Task]:
    """One for each run of whole rows."""
    if is_array(collection):
        if not collection.ndim:
            raise ValueError("The Dask array is one number; pass one with a row for each sample.")
        split = {axis: -1 for axis, count in enumerate(collection.numblocks) if axis and count > 1}
        array = collection.rechunk(split) if split else collection
        # Ours may hold tasks that are fused already. Fusing those again would give their names to
        # other tasks, which a scheduler that knows the first ones does not survive.
        has_ours = any(str(layer).startswith(OUR_ARRAYS) for layer in array.dask.layers)
        tasks = list(array.to_delayed(optimize_graph=not has_ours).flat)
    elif hasattr(type(collection), "simplify"):
        # A table's full optimisation joins files by how many columns are read. After a merge or a
        # sort, X and y of one table would then have their rows in different orders.
        tasks = collection.simplify().to_delayed(optimize_graph=False)
    else:
        tasks = collection.to_delayed()
    if tasks and any(_DISK_SHUFFLE in str(key) for key in tasks[0].dask):
        raise ValueError(
            "The rows come from a merge or shuffle on disk, which orders them anew each time, so "
            "they would not line up with labels or results. Call persist() on the table first, or "
            "start a distributed.Client."
        )
    return tasks


def length_of(part: Any) -> int:
    return int(part.shape[0] if hasattr(part, "shape") else len(part))


@contextmanager
def naming_partition(first_row: int = 0, number: int | None = None) -> Iterator[None]:
    """The row numbers in an error count from the start of the partition."""
    try:
        yield
    except (ValueError, TypeError) as error:
        which = f"that starts at row {first_row:,}" if number is None else f"numbered {number:,}"
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In the partition {which}: {error}") from error


def _check_one_each(rows: Partitions, values: Any, name: str) -> None:
    if len(values) != len(rows):
        raise ValueError(
            f"{name} has {len(values):,} values for {len(rows):,} rows; give one for each row."
        )


def _joined(cut: slice, *parts: Any) -> Any:
    return joined_arrays(parts)[cut]
