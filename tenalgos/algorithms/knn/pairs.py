"""The neighbours found for some queries, and how their parts are put together on the host."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config

from tenalgos.core.backend import HostArray
from tenalgos.core.memory import within_limit

_PIECE_BYTES, _PLACE_BYTES = 2**24, 16  # of temporary arrays; Ctrl-C is answered between pieces


class Pairs(NamedTuple):
    """Runs of rows that are near a query. A query may have several runs, in different parts."""

    queries: HostArray  # of each run
    counts: HostArray
    distances: HostArray  # of all runs, end to end
    rows: HostArray

    def split(self, values: HostArray) -> HostArray:
        """An object array with a view of each run's distances or rows."""
        ends = np.cumsum(self.counts).tolist()
        runs = map(values.__getitem__, map(slice, [0, *ends], ends))
        return np.fromiter(runs, dtype=object, count=len(ends))

    def sort(self) -> None:
        """Each run by distance, in place."""
        for distances, rows in zip(self.split(self.distances), self.split(self.rows), strict=True):
            order = np.argsort(distances, kind="stable")
            distances[:], rows[:] = distances[order], rows[order]

    def without_own(self, first_row: int) -> "Pairs":
        """For queries that are the rows from `first_row` on."""
        is_own = self.rows == (first_row + self.queries).repeat(self.counts)
        runs = self.counts.cumsum().searchsorted(np.flatnonzero(is_own), "right")
        counts = self.counts - np.bincount(runs, minlength=len(self.counts))
        return Pairs(self.queries, counts, self.distances[~is_own], self.rows[~is_own])

    def pieces(self) -> Iterator["Pairs"]:
        """Views of whole runs, with few pairs in each."""
        size = within_limit(_PIECE_BYTES, share=0.25) // _PLACE_BYTES
        bounds = np.append(0, self.counts.cumsum())
        cuts = {0, *bounds.searchsorted(np.arange(size, bounds[-1], size)), len(self.counts)}
        for first, end in pairwise(sorted(cuts)):
            runs, some = slice(first, end), slice(bounds[first], bounds[end])
            yield Pairs(
                self.queries[runs], self.counts[runs], self.distances[some], self.rows[some]
            )


def merged(parts: list[Pairs], row_type: Any = np.int64) -> Pairs:
    """One run for each query, in order. It empties `parts`, to free each once it is copied."""
    queries, counts = map(np.concatenate, zip(*(part[:2] for part in parts), strict=True))
    first = queries.min()
    totals = np.bincount(queries - first, counts).astype(np.int64)
    next_places, n_pairs = totals.cumsum() - totals, int(totals.sum())
    distances, rows = np.empty(n_pairs, parts[0].distances.dtype), np.empty(n_pairs, row_type)
    parts.reverse()
    while parts:
        for piece in parts.pop().pieces():
            own = piece.queries - first
            places = _places(next_places[own], piece.counts)
            distances[places], rows[places] = piece.distances, piece.rows
            next_places[own] += piece.counts
    return Pairs(first + np.arange(len(totals)), totals, distances, rows)


def _places(starts: HostArray, counts: HostArray) -> HostArray | slice:
    """Of all the pairs, if each run begins at its start."""
    shifts, n_pairs = starts - (counts.cumsum() - counts), counts.sum()
    if (shifts == shifts[0]).all():
        return slice(shifts[0], shifts[0] + n_pairs)
    places: HostArray = shifts.repeat(counts) + np.arange(n_pairs)
    return places


def graph_of(parts: list[Pairs], n_rows: int, mode: str) -> Any:
    """The SciPy CSR matrix of the distances, or of ones. It empties `parts`."""
    if mode != "distance":
        parts[:] = (each._replace(distances=np.broadcast_to(1.0, len(each.rows))) for each in parts)
    largest = max(n_rows, sum(len(part.rows) for part in parts))
    index_type = sparse.get_index_dtype(maxval=largest)  # or SciPy would convert in one long call
    _, counts, values, rows = merged(parts, index_type)
    starts = np.append(0, counts.cumsum()).astype(index_type)
    as_array = get_config().get("sparse_interface") == "sparray"
    matrix = sparse.csr_array if as_array else sparse.csr_matrix
    return matrix((values, rows, starts), shape=(len(counts), n_rows))
