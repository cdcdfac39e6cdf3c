"""CART's choice of splits (Breiman et al., 1984), with scikit-learn's limits."""

import math
from dataclasses import dataclass, field

import numpy as np

from tenalgos.algorithms.thresholds import midpoints
from tenalgos.algorithms.trees.level import Categories, Choice, Level
from tenalgos.algorithms.trees.subsets import Subsets
from tenalgos.algorithms.trees.training import check_room
from tenalgos.algorithms.trees.tree import Links, Splits
from tenalgos.core.backend import HostArray
from tenalgos.core.checks import Random
from tenalgos.kernels.cases import Sums
from tenalgos.kernels.criteria import Criterion, tie_margin
from tenalgos.kernels.splits import Cuts, Limits


@dataclass
class CartRule:
    """For one tree.

    Attributes:
        is_usable: (d,) flags for the features that may be tested.
        random: Draws `max_features` of them for each node; None to try all.
    """

    criterion: Criterion
    max_depth: float
    least_rows_to_split: int
    least_rows: int
    least_share: float
    least_decrease: float
    max_leaves: int | None
    is_usable: HostArray
    max_features: int
    random: Random | None
    _weight: float = 0.0
    _priorities: HostArray = field(default_factory=lambda: np.array([np.inf]))
    _best_priorities: HostArray = field(default_factory=lambda: np.empty(0))

    def may_split(self, sums: Sums, depth: int) -> HostArray:
        if depth == 0:
            self._weight = float(sums.weight[0])
        least_rows = max(self.least_rows_to_split, 2 * self.least_rows)
        return (sums.count >= least_rows) & (depth < self.max_depth)  # type: ignore[no-any-return]

    def choose(self, level: Level) -> Splits:
        found, margin = self._candidates(level), tie_margin(level.data.ops)
        best = level.highest(found.gains)
        # scikit-learn's decrease is of the mean over outputs, and its entropy is in bits.
        unit = (
            self._weight
            * level.data.n_outputs
            * (math.log(2) if self.criterion == "entropy" else 1)
        )
        is_split = best + level.floors >= (1 - margin) * self.least_decrease * unit
        if self.max_leaves is not None:
            is_split &= self._may_be_among_best(
                level, np.where(is_split, best, -np.inf), self.max_leaves - 1
            )
        enough = level.of_nodes(best - margin * abs(best) - level.floors)
        choice = level.first(found.gains >= enough, is_split)
        return found.splits(choice).placed(choice.node, len(level))

    def _candidates(self, level: Level) -> "_Candidates":
        limits = Limits(self.least_rows, self.least_share * self._weight)
        usable = level.of_features(self.is_usable)
        if self.random is None:
            return _Candidates(level, usable, limits)
        shape = len(self.is_usable), len(level)
        if level.data.stays_sparse:
            what, remedy = "The draws of features", "leave max_features as None"
            check_room(level.data.ops, 16 * math.prod(shape), what, remedy)
        turns = self.random.uniform(size=shape) + ~self.is_usable[:, None]
        last = np.partition(turns, self.max_features - 1, axis=0)[self.max_features - 1]
        turns = level.of_features(turns)
        drawn = usable & (turns <= level.of_nodes(last))
        found = _Candidates(level, drawn, limits)
        if (is_lacking := level.of_nodes(level.highest(found.gains) == -np.inf)).any():
            # As in scikit-learn, such a node draws on until some feature can split it.
            found = _Candidates(level, drawn | (usable & is_lacking), limits)
            turns[found.gains == -np.inf] = np.inf
            earliest = level.of_nodes(level.reduced(np.minimum, turns, np.inf))
            found.gains[is_lacking & (turns > earliest)] = -np.inf
        return found

    def _may_be_among_best(self, level: Level, gains: HostArray, count: int) -> HostArray:
        """Flags for the splits that a best-first search could make among its first `count`.

        It comes to splits in falling order of the lowest gain on their path from the root.
        """
        self._priorities = np.minimum(self._priorities[level.parents], gains)
        self._best_priorities = np.sort(np.concatenate([self._best_priorities, self._priorities]))[
            -count:
        ]
        least = self._best_priorities[0] if len(self._best_priorities) == count else -np.inf
        return self._priorities >= least - 1e-3 * abs(least) - level.floors


class _Candidates:
    """The best split of each wanted pair, and its `gains`."""

    def __init__(self, level: Level, wanted: HostArray, limits: Limits) -> None:
        self._level, data = level, level.data
        numeric = wanted & level.of_features(data.is_numeric) if len(data.categorical) else wanted
        self._find_cuts(numeric, limits)
        if level.allow_for_light_sides(self._cuts):
            self._find_cuts(numeric, limits)
        self.gains = self._cuts.gain.copy()
        self._groups: Categories | None = None
        if len(data.categorical) and wanted[data.categorical].any():
            groups = level.categories()
            kept = wanted[groups.feature, groups.node]
            sums = Sums(*(array[kept] for array in groups.sums))
            self._groups = groups = Categories(
                groups.feature[kept], groups.node[kept], groups.code[kept], sums
            )
            self._subsets = subsets = Subsets(level, groups, limits)
            self.gains[groups.feature[subsets.starts], groups.node[subsets.starts]] = subsets.gains

    def _find_cuts(self, wanted: HostArray, limits: Limits) -> None:
        """With missing values on the right and then, where there are any, on the left."""
        level = self._level
        self._cuts = right = level.cuts(wanted, limits, "right")
        self._is_missing_left = np.zeros(wanted.shape, bool)
        if level.data.has_missing and (has_missing := wanted & (right.n_missing > 0)).any():
            left = level.cuts(has_missing, limits, "left")
            slack = tie_margin(level.data.ops) * abs(left.gain) + level.floors
            ahead = left.gain - right.gain
            wins = np.where(left.position < right.position, ahead >= -slack, ahead > slack)
            self._is_missing_left = wins = wins & (left.gain > -np.inf)
            self._cuts = Cuts(*(np.where(wins, *pair) for pair in zip(left, right, strict=True)))

    def splits(self, choice: Choice) -> Splits:
        """Where no training case had a missing value, one takes the heavier side."""
        nodes, features, pairs = choice
        cuts = Cuts._make([array[pairs] for array in self._cuts])
        is_cut, saw_missing = self._level.data.is_numeric[features], cuts.n_missing > 0
        below, above = self._level.around(choice, cuts.position)
        thresholds = np.where(is_cut, midpoints(below, above), np.nan)
        is_heavier = self._is_heavier(cuts.left, nodes)
        missing = 1 - np.where(saw_missing, self._is_missing_left[pairs], is_heavier)
        leeway = np.minimum(thresholds - below, above - thresholds)
        splits = Splits(features, thresholds, np.full(len(nodes), 2), missing, saw_missing, leeway)
        return splits if is_cut.all() else self._with_subsets(splits, nodes, ~is_cut)

    def _is_heavier(self, weights: HostArray, nodes: HostArray) -> HostArray:
        half = (1 + tie_margin(self._level.data.ops)) / 2
        return weights > half * self._level.sums.weight[nodes]  # type: ignore[no-any-return]

    def _with_subsets(self, splits: Splits, nodes: HostArray, is_subset: HostArray) -> Splits:
        assert self._groups is not None
        groups, places, features = self._groups, *np.full((2, len(self._level)), -1)
        places[nodes], features[nodes] = np.arange(len(nodes)), splits.feature
        chosen = (groups.feature == features[groups.node]).nonzero()[0]
        chosen = chosen[np.argsort(groups.node[chosen], kind="stable")]
        owners = places[groups.node[chosen]]
        codes = groups.code[chosen]
        branches = self._subsets.goes_right[chosen] * 1
        left = np.bincount(owners, groups.sums.weight[chosen] * (1 - branches), len(nodes))
        missing = np.where(is_subset, 1 - self._is_heavier(left, nodes), splits.missing_branch)
        missing[owners[codes < 0]] = branches[codes < 0]
        saw_missing = np.where(
            is_subset, np.bincount(owners, codes < 0, len(nodes)) > 0, splits.saw_missing
        )
        links = Links(*(array[codes >= 0] for array in (owners, codes, branches)))
        return splits._replace(missing_branch=missing, saw_missing=saw_missing, links=links)
