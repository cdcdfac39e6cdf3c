"""CART's best division of a node's categories into two sets. Missing counts as a category.

With two classes or one target, the best division is a cut in the order of the categories' means
(Breiman et al., 1984). With more, every division is tried if there are few categories; otherwise
the order of each class in turn is, which may miss the best.
"""

from functools import cache

import numpy as np

from tenalgos.algorithms.trees.level import Categories, Level
from tenalgos.algorithms.trees.segments import first_flagged, runs_of
from tenalgos.core.backend import HostArray, tiles
from tenalgos.kernels.criteria import gain_terms, tie_margin
from tenalgos.kernels.splits import Limits

MOST_EXHAUSTIVE = 12  # categories at a node
_TILE_CELLS = 2**18


class Subsets:
    """The best division for each *run*: the categories of one feature at one node.

    Attributes:
        starts, runs: Where each run starts among the groups, and the run of each group.
        gains: Of each run; -inf if no division is within the limits.
        goes_right: For each group. A run's first category goes left.
    """

    def __init__(self, level: Level, groups: Categories, limits: Limits) -> None:
        self.starts, self.runs = starts, runs = runs_of(
            groups.feature.astype(int) * len(level) + groups.node
        )
        nodes, (self._counts, weights, means, _) = groups.node[starts], groups.sums
        self._criterion = level.criterion
        self._margin = tie_margin(level.data.ops)
        self._least_rows = limits.rows
        whole, self._n_rows = level.sums.weight[nodes], level.sums.count[nodes]
        self._floors = level.floors[nodes] / whole
        self._least = limits.weight / whole - self._margin
        self._shares = weights / whole[runs]
        apart = means - level.sums.means[groups.node]
        shifts = np.add.reduceat(self._shares[:, None] * apart, starts)
        self._means, self._apart = level.sums.means[nodes] + shifts, apart - shifts[runs]
        self._excess = self._shares[:, None] * self._apart

        self.gains, self.goes_right = np.full(len(starts), -np.inf), np.zeros(len(runs), bool)
        sizes = np.bincount(runs)
        has_one_order = means.shape[1] == 1 or tuple(level.data.widths) == (2,)
        is_settled = has_one_order and limits.rows == 1 and limits.weight == 0
        is_few = sizes <= (1 if is_settled else MOST_EXHAUSTIVE)
        for size in np.unique(sizes[is_few & (sizes > 1)]).tolist():
            together = max(_TILE_CELLS // (means.shape[1] << size), 1)
            for (some,) in tiles(together, [(sizes == size).nonzero()[0]]):
                self._try_all(some, size)
        if not is_few.all():
            for column in range(1 if has_one_order else means.shape[1]):
                self._try_order((~is_few)[runs].nonzero()[0], column)
        self.gains *= whole
        self.goes_right ^= self.goes_right[starts][runs]

    def _gains(
        self, runs: HostArray, counts: HostArray, shares: HostArray, excess: HostArray
    ) -> HostArray:
        """Of divisions with the given sums on one side, over the weight of their node."""
        sides = shares[..., None], 1 - shares[..., None]
        gains = gain_terms(np, self._criterion, excess, self._means[runs], *sides).sum(axis=-1)
        has_rows = np.minimum(counts, self._n_rows[runs] - counts) >= self._least_rows
        return np.where(
            has_rows & (np.minimum(shares, 1 - shares) >= self._least[runs]), gains, -np.inf
        )

    def _enough(self, best: HostArray, runs: HostArray) -> HostArray:
        return best - self._margin * abs(best) - self._floors[runs]  # type: ignore[no-any-return]

    def _try_all(self, runs: HostArray, size: int) -> None:
        groups, flags = self.starts[runs, None] + np.arange(size), _divisions(size)
        sums = (
            self._counts[groups] @ flags.T,
            self._shares[groups] @ flags.T,
            flags @ self._excess[groups],
        )
        gains = self._gains(runs[:, None], *sums)
        self.gains[runs] = gains.max(axis=1)
        first = (gains >= self._enough(self.gains[runs], runs)[:, None]).argmax(axis=1)
        self.goes_right[groups] = flags[first]

    def _try_order(self, groups: HostArray, column: int) -> None:
        """Keep the best cut in the order of one column's means, where it beats the best so far."""
        runs, apart = self.runs[groups], self._apart[groups]
        starts, own = runs_of(runs)
        reach = np.maximum.reduceat(abs(apart).max(axis=1), starts)[own]
        reach[reach == 0] = 1
        # Means that differ only by rounding stay in the order of their codes.
        groups = groups[np.lexsort((np.rint(apart[:, column] / reach / self._margin), runs))]

        def running(terms: HostArray) -> HostArray:
            sums = terms.cumsum(axis=0)
            return sums - (sums - terms)[starts][own]  # type: ignore[no-any-return]

        excess = running(self._excess[groups] / reach[:, None]) * reach[:, None]
        gains = self._gains(
            runs, running(self._counts[groups]), running(self._shares[groups]), excess
        )
        best, runs = np.maximum.reduceat(gains, starts), runs[starts]
        enough = self._enough(best, runs)
        is_right = np.arange(len(groups)) > first_flagged(gains >= enough[own], starts)[own]
        is_better = enough > self.gains[runs]
        self.gains[runs[is_better]] = best[is_better]
        self.goes_right[groups[is_better[own]]] = is_right[is_better[own]]


@cache
def _divisions(size: int) -> HostArray:
    """(divisions, size) with 1 for each category on the right; the first is never there."""
    return (np.arange(2, 2**size, 2)[:, None] >> np.arange(size) & 1).astype(np.float64)
