"""Edges dealt into bands by their targets, so that the cache holds the sums that a band adds to.

That takes the time of a pass or two, and saves up to half of each. Threads then share the bands,
where otherwise each would need sums for all nodes.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, unsigned

_FEWEST_NODES = 2**20  # the sums of fewer stay in the last cache
_MOST_BANDS = 64  # each reads through the amounts of all nodes
_EDGE_WORK = 64


class Band(NamedTuple):
    sources: HostArray
    targets: HostArray  # counted from `first`
    weights: HostArray  # empty if all are 1
    first: int  # node
    width: int  # nodes

    def map(self, function: Callable[[HostArray], HostArray]) -> "Band":
        sources, targets, weights = map(function, (self.sources, self.targets, self.weights))
        return Band(sources, targets, weights, self.first, self.width)

    def edges(self, some: slice) -> "Band":
        return self.map(lambda column: column[some])

    @property
    def n_bytes(self) -> int:
        return self.sources.nbytes + self.targets.nbytes + self.weights.nbytes

    @property
    def repays_dealing(self) -> bool:
        return self.width >= _FEWEST_NODES and len(self.sources) >= 2 * self.width


@compiled
def _count(targets: HostArray, shift: int, counts: HostArray) -> None:
    for target in targets:
        counts[unsigned(target >> shift)] += 1


@compiled
def _deal(given: Band, shift: int, places: HostArray, dealt: Band) -> None:
    for edge in range(unsigned(len(given.sources))):
        target = given.targets[edge]
        place = places[unsigned(target >> shift)]
        places[unsigned(target >> shift)] += 1
        dealt.sources[place], dealt.targets[place] = given.sources[edge], target & (1 << shift) - 1
        if len(given.weights):
            dealt.weights[place] = given.weights[edge]


def narrower(whole: Band) -> list[Band]:
    """Bands of a copy of the edges among all nodes. Each keeps the order of its own."""
    shift = ((whole.width - 1) // _MOST_BANDS).bit_length()
    firsts = range(0, whole.width, 1 << shift)
    pieces = list(map(whole.edges, threads.ranges(len(whole.sources), _EDGE_WORK)))

    def counted(piece: Band) -> HostArray:
        _count(piece.targets, shift, counts := np.zeros(len(firsts), np.uint64))
        return counts

    counts = np.column_stack(threads.run(counted, pieces))
    ends = counts.cumsum().reshape(counts.shape)
    copy = whole.map(np.empty_like)
    threads.run(
        lambda i: _deal(pieces[i], shift, ends[:, i] - counts[:, i], copy), range(len(pieces))
    )
    copy = copy.map(frozen)
    return [
        copy.edges(slice(*some))._replace(first=first, width=min(1 << shift, whole.width - first))
        for first, some in zip(firsts, pairwise([0, *ends[:, -1].tolist()]), strict=True)
    ]
