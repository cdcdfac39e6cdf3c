"""C4.5's choice of tests (Quinlan, 1993, and "Improved use of continuous attributes", 1996).

It is Release 8 as Weka's J48 runs it, but cuts between any two distinct values, and compares
scores with a relative margin, so that units do not matter.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from tenalgos.algorithms.thresholds import midpoints
from tenalgos.algorithms.trees.level import Level
from tenalgos.algorithms.trees.segments import members_of, runs_of
from tenalgos.algorithms.trees.training import Training
from tenalgos.algorithms.trees.tree import EVERY_BRANCH, Links, Splits, Tree
from tenalgos.core.backend import HostArray
from tenalgos.kernels.cases import Sums
from tenalgos.kernels.criteria import Criterion, tie_margin
from tenalgos.kernels.splits import Limits

# Each side of a cut needs this share for each class, up to the cap.
_SIDE_SHARE, _SIDE_CAP = 0.1, 25.0
_MANY_VALUES = 0.3  # of the rows; a category with that many values stays out of the average gain
_BELOW_AVERAGE = 1e-3 * math.log(2)  # gains here are in nats


@dataclass
class C45Rule:
    data: Training
    min_cases: float
    n_classes: int
    criterion: Criterion = "entropy"

    def may_split(self, sums: Sums, depth: int) -> HostArray:
        if depth == 0:
            has_few = self.data.n_categories < _MANY_VALUES * sums.weight[0]
            self._is_averaged = has_few | ~has_few.any()
        return self._reaches(sums.weight, 2 * self.min_cases)

    def choose(self, level: Level) -> Splits:
        """The best gain ratio among the tests whose gain is at least about average."""
        margin, data = tie_margin(self.data.ops), self.data
        gains, split_infos, positions = self._numeric_tests(level)
        if len(data.categorical):
            self._add_nominal_tests(level, gains, split_infos)
        is_averaged = (gains > -np.inf) & level.of_features(self._is_averaged)
        total = level.reduced(np.add, np.where(is_averaged, gains, 0), 0)
        average = level.of_nodes(total / level.reduced(np.add, 1.0 * is_averaged, 0))
        ratios = np.where(
            (gains >= average - _BELOW_AVERAGE) & (gains > margin), gains / split_infos, 0
        )
        best = level.highest(ratios)
        choice = level.first(ratios >= level.of_nodes((1 - margin) * best), best > 0)

        nodes, features, pairs = choice
        is_cut, sizes = data.is_numeric[features], data.n_categories[features]
        around = level.around(choice, positions[pairs])
        owners, codes = members_of(0 * sizes, sizes)
        splits = Splits.leaves(len(nodes))._replace(
            feature=features,
            threshold=np.where(is_cut, self._generous_midpoints(*around), np.nan),
            n_children=np.where(is_cut, 2, sizes),
            missing_branch=np.full(len(nodes), EVERY_BRANCH),
            links=Links(owners, codes, codes),
        )
        return splits.placed(nodes, len(level))

    def _reaches(self, weights: HostArray, least: float) -> HostArray:
        return weights >= (1 - tie_margin(self.data.ops)) * least

    def _numeric_tests(self, level: Level) -> tuple[HostArray, HostArray, HostArray]:
        """By pair: gains, -inf where there is no test; split informations; and cut positions."""
        whole, wanted = level.of_nodes(level.sums.weight), level.of_features(self.data.is_numeric)
        limits = Limits(1, self.min_cases, _SIDE_SHARE / self.n_classes, _SIDE_CAP)
        cuts = level.cuts(wanted, limits, "nowhere")
        # A test pays for its choice of cut.
        gains = (cuts.gain - np.log(np.maximum(cuts.n_cuts, 1))) / whole
        is_test, split_infos = gains > tie_margin(self.data.ops), np.ones(gains.shape)
        left, known = (cuts.left / whole)[is_test], (cuts.total / whole)[is_test]
        split_infos[is_test] = entr(left) + entr(known - left) + entr(np.maximum(1 - known, 0))
        return np.where(is_test, gains, -np.inf), split_infos, cuts.position

    def _add_nominal_tests(self, level: Level, gains: HostArray, split_infos: HostArray) -> None:
        features, nodes, codes, (_, weights, means, _) = level.categories()
        starts, runs = runs_of(features.astype(int) * len(level) + nodes)
        shares = weights / level.sums.weight[nodes]
        known = np.where(codes < 0, 0, shares)
        classes = np.add.reduceat(known[:, None] * means, starts)
        before = entr(classes).sum(axis=1) - entr(classes.sum(axis=1))
        after = np.bincount(runs, known * entr(means).sum(axis=1))
        is_test = np.bincount(runs, (codes >= 0) & self._reaches(weights, self.min_cases)) >= 2
        cells = features[starts], nodes[starts]
        gains[cells] = np.where(is_test, before - after, -np.inf)
        split_infos[cells] = np.bincount(runs, entr(shares))

    def _generous_midpoints(self, below: HostArray, above: HostArray) -> HostArray:
        """Raised by the rounding of the input, so that 2.3 counts as midway from 2.2 to 2.4."""
        middle = midpoints(below, above)
        eps = self.data.ops.xp.finfo(self.data.dtype).eps
        raised = middle + np.minimum(
            float(eps) * np.maximum(-below, above), above / 1e3 - below / 1e3
        )
        return np.where(raised < above, raised, middle)


def with_values_as_thresholds(tree: Tree, data: Training) -> Tree:
    """Each threshold moved down to the largest value in the whole training set that it reaches."""
    thresholds = tree.threshold.copy()
    is_cut = (tree.splits.n_children > 0) & ~np.isnan(tree.threshold)
    cuts = is_cut.nonzero()[0]
    for feature in np.unique(tree.feature[cuts]).tolist():
        nodes, values = cuts[tree.feature[cuts] == feature], data.sorted_column(feature)
        reached = values[values.searchsorted(thresholds[nodes], side="right") - 1]
        thresholds[nodes] = reached + 0.0  # not -0
    return replace(tree, splits=tree.splits._replace(threshold=thresholds))
