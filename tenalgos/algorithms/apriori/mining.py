"""Apriori (Agrawal and Srikant, 1994): an itemset is counted only if its subsets are frequent."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tenalgos.algorithms.apriori.counting import Counter
from tenalgos.algorithms.apriori.itemsets import Itemsets
from tenalgos.algorithms.apriori.lattice import KINDS, Lattice, check_share
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.baskets import Baskets, checked_baskets
from tenalgos.core.checks import check_choice, check_count
from tenalgos.core.cluster.partitions import from_parts, map_parts, one_each
from tenalgos.core.ids import union_of
from tenalgos.core.progress import Progress
from tenalgos.core.selection import BackendLike, get_backend
from tenalgos.core.transfer import Home
from tenalgos.kernels.itemsets import Level, join

_MOST_BASKETS = 2**31 - 1
_CELLS_AT_ONCE = 2**21  # of candidates' items
_BITS_PER_INCREMENT = 1024  # that are intersected in the time of counting one pair of one basket
_CELLS_PER_PRODUCT = 64  # of a table of pairs, scanned in the time of one sparse product

type Counted = tuple[Level, HostArray]


def apriori(
    baskets: Any,
    min_support: float | None = None,
    *,
    min_count: int | None = None,
    max_len: int | None = None,
    max_itemsets: int = 10_000_000,
    kind: str = "all",
    backend: BackendLike = None,
) -> Itemsets:
    """The sets of items that many baskets hold.

    Args:
        baskets: Lists or sets of any hashable items, what `read_baskets` returns, or a table of
            flags with a column for each item: an array, a DataFrame or a sparse matrix. Or a Dask
            collection of either. An item counts once in a basket, and None and NaN are no items.
        min_support: The least share of the baskets that hold an itemset, above 0 and at most 1.
        min_count: Or else their least number.
        max_len: The most items in an itemset.
        max_itemsets: Refuse to go on once more itemsets than this are frequent.
        kind: "all"; "closed", for those with no superset of the same count; or "maximal", for
            those with no frequent superset. Supersets longer than `max_len` count too.
        backend: Where to count, such as "numpy", "cupy:1" or "jax".

    >>> found = apriori([["tea", "milk"], ["tea"], ["tea", "milk", "jam"]], min_count=2)
    >>> [(sorted(items), count) for items, count in found]
    [(['milk'], 2), (['tea'], 3), (['milk', 'tea'], 2)]
    """
    ops, home = get_backend(backend, baskets), Home.of(baskets)
    check_choice(kind, "kind", KINDS)
    longest = math.inf if max_len is None else check_count(max_len, "max_len")
    limit = _Limit(check_count(max_itemsets, "max_itemsets"), longest + (kind != "all"))
    if (min_support is None) == (min_count is None):
        raise ValueError("Give either min_support, a share of the baskets, or min_count.")
    with home.ops.scope(), ops.scope():
        data = checked_baskets(baskets)
        if not 0 < len(data) <= _MOST_BASKETS:
            raise ValueError(f"There are {len(data):,} baskets; pass from 1 to {_MOST_BASKETS:,}.")
        if min_count is None:
            min_count = _least_count(min_support, len(data))
        lattice = _mine(ops, data, check_count(min_count, "min_count"), limit)
    return Itemsets(lattice, lattice.of_kind(kind, longest), home)


def _least_count(min_support: Any, n_baskets: int) -> int:
    """The least count whose share, rounded like any float, reaches the threshold."""
    share = check_share(min_support, "min_support", "; for a number of baskets, use min_count")
    if share == 0:
        raise ValueError("min_support must be above 0; min_count=1 gives all that ever occur.")
    near = max(int(share * n_baskets) - 1, 1)
    return next(count for count in range(near, near + 4) if count / n_baskets >= share)


class _Limit:
    def __init__(self, most: int, longest: float) -> None:
        self.most, self.longest, self._n_found = most, longest, 0

    def add(self, n_found: int) -> None:
        self._n_found += n_found
        self._check(self._n_found)

    def foresee(self, length: int) -> None:
        """One itemset is known to have this many items, and all its subsets are frequent too."""
        total = 0
        for size in range(1, int(min(length, self.longest)) + 1):
            self._check(total := total + math.comb(length, size))

    def _check(self, n_frequent: int) -> None:
        if n_frequent > self.most:
            raise MemoryError(
                f"More than max_itemsets={self.most:,} itemsets are frequent; raise min_support "
                "or min_count, set max_len, or raise max_itemsets."
            )


class _Parents(NamedTuple):
    """The itemsets that are joined next."""

    level: Level
    counts: HostArray
    are_implied: HostArray

    def longest_implied(self) -> int:
        """The length of a frequent itemset: a prefix, with the items that all its baskets hold."""
        n_implied = np.bincount(self.level.prefixes, self.are_implied)
        return len(self.level.items) - 1 + int(n_implied.max())

    def counts_of(self, unions: Level, counter: Counter) -> HostArray:
        """If either parent adds an implied item, the union is as frequent as the other parent."""
        second, first = unions.subsets[-2:].astype(np.intp)
        counts: HostArray = np.minimum(self.counts.take(first), self.counts.take(second))
        (unknown,) = np.nonzero(~(self.are_implied.take(first) | self.are_implied.take(second)))
        if len(unknown):
            counts[unknown] = counter.counts(unions.items.take(unknown, axis=1))
        return counts


def _mine(ops: Backend, data: Any, least: int, limit: _Limit) -> Lattice:
    items, counts, matrix = _frequent_items(data, least)
    limit.add(len(items))
    singles = np.arange(len(items), dtype=np.int32)[None]
    lattice = Lattice(items, len(data), [Level(singles, 0 * singles)], [counts])
    counter = Counter(ops, matrix) if len(items) > 1 else None
    with Progress("Itemset lengths", None) as progress:
        while counter and len(lattice.counts[-1]) > 1 and len(lattice.levels) < limit.longest:
            last = _Parents(lattice.levels[-1], lattice.counts[-1], lattice.are_implied())
            limit.foresee(last.longest_implied())
            if len(lattice.levels) == 1 and _has_few_pairs(counter):
                level, counts = _gathered(_pairs(counter, least), limit)
                counter.only(level.items)
            else:
                level, counts = _gathered(_extensions(counter, last, least), limit)
            lattice.levels.append(level)
            lattice.counts.append(counts)
            progress.advance()
    return lattice


def _frequent_items(data: Any, least: int) -> tuple[HostArray, HostArray, Any]:
    """The items, their counts, and the baskets as a CSR matrix of them.

    The rarest come first, which keeps joins small.
    """
    by_item = map_parts(_by_item, data)
    found = from_parts(lambda part, own: (part.items, np.diff(own.indptr)[:-1]), data, by_item)
    ids, tallies = zip(*found, strict=True)
    items, places = union_of(ids)
    counts = np.bincount(np.concatenate(places), np.concatenate(tallies), len(items))
    frequent = np.flatnonzero(counts >= least)
    frequent = frequent[counts[frequent].argsort(kind="stable")]

    def of_frequent(by_item: Any, places: HostArray) -> Any:
        columns = np.full(n_items, -1)
        columns[places] = np.arange(len(places))
        return by_item[:, columns[frequent]].tocsr()

    n_items = len(items)
    matrix = map_parts(of_frequent, by_item, one_each(data, places))
    return items[frequent], counts[frequent].astype(np.int32), matrix


def _by_item(data: Baskets) -> Any:
    """A CSC matrix, with a last column that stands for any item which these baskets lack."""
    flags, shape = np.ones(len(data.codes), bool), (len(data), len(data.items) + 1)
    bounds = data.bounds.astype(sparse.get_index_dtype(maxval=len(flags)), copy=False)
    by_item = sparse.csr_array((flags, data.codes, bounds), shape).tocsc()
    by_item.sum_duplicates()
    return by_item


def _has_few_pairs(counter: Counter) -> bool:
    """Whether listing each basket's pairs is quicker than intersecting each pair's baskets."""
    return counter.n_pairs * _BITS_PER_INCREMENT < math.comb(counter.n_items, 2) * counter.n_baskets


def _pairs(counter: Counter, least: int) -> Iterator[Counted]:
    are_rare = counter.n_pairs * _CELLS_PER_PRODUCT < math.comb(counter.n_items, 2)
    for pairs, counts in counter.rare_pairs(least) if are_rare else counter.pairs(least):
        yield Level(pairs, np.ascontiguousarray(pairs[::-1])), counts


def _extensions(counter: Counter, parents: _Parents, least: int) -> Iterator[Counted]:
    """The frequent itemsets of one more item, a batch of candidates at a time."""
    level = parents.level
    (k, n), n_prefixes = level.items.shape, int(level.subsets[0].max()) + 1
    firsts = np.bincount(level.prefixes + 1, minlength=n_prefixes + 1).cumsum(dtype=np.int32)
    joined, at_once = level.later_siblings(firsts, 0, n).cumsum(), _CELLS_AT_ONCE // (k + 1)
    cuts = joined.searchsorted(np.arange(at_once, joined[-1], at_once), "right")
    for start, stop in pairwise(sorted({0, *cuts.tolist(), n})):
        candidates = join(counter.host, level, firsts, start, stop)
        counts = parents.counts_of(candidates, counter)
        if len(kept := np.flatnonzero(counts >= least)) < len(counts):
            candidates, counts = candidates.at(kept), counts[kept]
        yield candidates, counts


def _gathered(batches: Iterable[Counted], limit: _Limit) -> Counted:
    parts = []
    for level, counts in batches:
        limit.add(len(counts))
        parts.append((*level, counts))
    if len(parts) == 1:
        return level, counts
    items, subsets, counts = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    return Level(items, subsets), counts
