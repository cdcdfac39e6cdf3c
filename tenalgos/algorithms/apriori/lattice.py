"""All the frequent itemsets, each linked to its subsets."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.kernels.itemsets import Level

KINDS = "all", "closed", "maximal"


def check_share(value: Any, name: str, advice: str = "") -> float:
    """A threshold as the float nearest to what was typed, so that 7 / 100 reaches 0.07."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a share from 0 to 1, not {value!r}{advice}.")
    return float(str(value) if isinstance(value, np.floating) else value)


class Lattice(NamedTuple):
    """An itemset's *number* counts through the levels in turn."""

    items: HostArray
    n_baskets: int
    levels: list[Level]  # of one item, of two, and so on
    counts: list[HostArray]

    @property
    def starts(self) -> HostArray:
        """The first number of each level, and one past the last."""
        return np.cumsum([0, *map(len, self.counts)])

    def are_implied(self) -> HostArray:
        """For each of the longest itemsets, whether all its prefix's baskets hold its last item."""
        before = self.counts[-2] if len(self.counts) > 1 else np.array([self.n_baskets])
        return np.equal(before.take(self.levels[-1].prefixes), self.counts[-1])

    def of_kind(self, kind: str, longest: float) -> HostArray:
        """The numbers of the itemsets of that kind and of at most that length."""
        starts = self.starts
        is_kept = np.ones(starts[int(min(longest, len(self.levels)))], bool)
        for below, level in enumerate(self.levels[1:] if kind != "all" else []):
            for subsets in level.subsets:
                if kind == "closed":
                    subsets = subsets[self.counts[below][subsets] == self.counts[below + 1]]
                is_kept[starts[below] :][subsets] = False
        return np.flatnonzero(is_kept)

    def sets(self, numbers: HostArray) -> HostArray:
        """The itemsets with the given ascending numbers, as an array of frozensets."""
        starts, items = self.starts, np.fromiter(self.items.tolist(), object, len(self.items))
        sets, cuts = np.empty(len(numbers), object), numbers.searchsorted(starts)
        for level, first, start, stop in zip(self.levels, starts, cuts, cuts[1:], strict=False):
            columns = items[level.items[:, numbers[start:stop] - first]].tolist()
            sets[start:stop] = np.fromiter(map(frozenset, zip(*columns, strict=True)), object)
        return sets
