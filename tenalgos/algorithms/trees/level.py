"""The open nodes at one depth of a growing tree, and what a rule may ask about them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tenalgos.algorithms.trees.training import Training
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.transfer import load, move
from tenalgos.kernels.cases import Cases, Lists, Plan, Sums, partition
from tenalgos.kernels.criteria import Criterion, tie_margin
from tenalgos.kernels.groups import group_sums
from tenalgos.kernels.sparse_splits import Runs, kept_cases, sparse_cuts, split_runs
from tenalgos.kernels.splits import Cuts, Limits, Missing, Nodes, best_cuts, values_around

# By the bits of the sums: the share of a node's weight, or of its squares, that rounding can pass
# off as gain. An error in the squared error's excess is squared, and one in the entropy's is not.
_ROUNDING = {"squares": {64: 1e-26, 32: 1e-10}, "entropy": {64: 1e-13, 32: 1e-6}}
_SUM_ERROR, _WIDEST_TIE = 1e-13, 1e-2  # relatively


class Categories(NamedTuple):
    """The cases that share a category at a node, by feature, node and code. On the host."""

    feature: HostArray
    node: HostArray
    code: HostArray  # -1, which comes last, for missing
    sums: Sums


class Choice(NamedTuple):
    """One pair for each of some nodes."""

    node: HostArray
    feature: HostArray
    pair: Any  # an index into arrays by pair


@dataclass
class Level(ABC):
    """Its methods take and give host arrays, most of them with a cell for each *pair*.

    A pair is a feature at a node. Those that cannot split their node may be left out.
    """

    data: Training
    criterion: Criterion
    sums: Sums
    parents: HostArray  # places among the open nodes of the level above
    cases: Cases

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def floors(self) -> HostArray:
        """For each node, the difference between gains that rounding can make."""
        scales = self.sums.weight if self.data.widths else self.sums.squares
        return _ROUNDING[self.criterion][self.data.bits] * scales  # type: ignore[no-any-return]

    def allow_for_light_sides(self, cuts: Cuts) -> bool:
        """Raise the floors of nodes whose best cut has a side so light that it has few digits.

        A side's sums are found by subtraction. Says whether the cuts should be searched again.
        """
        if self.cases.weights is None:
            return False
        gains = self.highest(cuts.gain)
        nodes, _, best = self.first(cuts.gain == self.of_nodes(gains), gains > -np.inf)
        left, total = cuts.left[best], cuts.total[best]
        error = _SUM_ERROR * total / np.maximum(np.minimum(left, total - left), 0)
        floors = gains[nodes] * np.minimum(error, _WIDEST_TIE)
        is_raised = (error > tie_margin(self.data.ops)) & (floors > self.floors[nodes])
        self.floors[nodes[is_raised]] = floors[is_raised]
        return bool(is_raised.any())

    def highest(self, values: HostArray) -> HostArray:
        """Of each node's pairs."""
        return self.reduced(np.maximum, values, -np.inf)

    @abstractmethod
    def reduced(self, combine: np.ufunc, values: HostArray, initial: float) -> HostArray:
        """For each node, the values of its pairs combined."""

    @abstractmethod
    def of_nodes(self, values: HostArray) -> HostArray:
        """From values by node, an array that broadcasts against those by pair."""

    @abstractmethod
    def of_features(self, values: HostArray) -> HostArray:
        """Values by pair, from (d,) or (d, nodes) ones."""

    @abstractmethod
    def first(self, flags: HostArray, is_asked: HostArray) -> Choice:
        """The flagged pair with the lowest feature, at each asked node. Those all have one."""

    @abstractmethod
    def cuts(self, wanted: HostArray, limits: Limits, missing: Missing) -> Cuts:
        """The best cut of each wanted pair."""

    @abstractmethod
    def around(self, choice: Choice, positions: HostArray) -> tuple[HostArray, HostArray]:
        """The float64 values on either side of each cut. The upper is NaN if all there are."""

    @abstractmethod
    def following(self, slots: Array, plan: Plan, sums: Sums, parents: HostArray) -> "Level":
        """The next level, which may take over this one's arrays."""

    def categories(self) -> Categories:
        raise NotImplementedError("Only dense rows have categories.")

    def _nodes(self) -> Nodes:
        ops, size = self.data.ops, self.data.ops.coarse(len(self))
        weights = self.sums.weight
        if size > len(weights):
            weights = np.pad(weights, (0, size - len(weights)), constant_values=1)
        return Nodes(
            bounds_of(self.data, self.sums.count, size),
            move(ops, weights, ops.wide),
            load(ops, self.sums.means, ops.wide, size),
            load(ops, self.floors, ops.wide, size),
        )


@dataclass
class DenseLevel(Level):
    """Arrays by pair are (d, nodes)."""

    lists: Lists

    def reduced(self, combine: np.ufunc, values: HostArray, initial: float) -> HostArray:
        return combine.reduce(values)  # type: ignore[no-any-return]

    def of_nodes(self, values: HostArray) -> HostArray:
        return values

    def of_features(self, values: HostArray) -> HostArray:
        return values if values.ndim == 2 else values[:, None].repeat(len(self), axis=1)

    def first(self, flags: HostArray, is_asked: HostArray) -> Choice:
        nodes = is_asked.nonzero()[0]
        features = flags.argmax(axis=0)[nodes]
        return Choice(nodes, features, (features, nodes))

    def cuts(self, wanted: HostArray, limits: Limits, missing: Missing) -> Cuts:
        ops, count = self.data.ops, len(self)
        if padding := ops.coarse(count) - count:
            wanted = np.pad(wanted, ((0, 0), (0, padding)))
        arguments = self.cases, self.lists, self.data.targets, self._nodes(), limits
        found = best_cuts(
            ops, *arguments, move(ops, wanted), criterion=self.criterion, missing=missing
        )
        found = Cuts._make(map(ops.to_host, found))
        return Cuts._make([array[:, :count] for array in found]) if padding else found

    def around(self, choice: Choice, positions: HostArray) -> tuple[HostArray, HostArray]:
        ops, count = self.data.ops, len(positions)
        if not count:
            return np.empty(0), np.empty(0)
        positions = positions * self.data.is_numeric[choice.feature]
        places = [load(ops, a, ops.index, ops.coarse(count)) for a in (choice.feature, positions)]
        values = values_around(ops, self.data.block.values, self.cases, self.lists, *places)
        below, above = ops.to_host(values)[:, :count].astype(np.float64)
        return below, above

    def following(self, slots: Array, plan: Plan, sums: Sums, parents: HostArray) -> Level:
        ops, size = self.data.ops, self.data.ops.coarse(plan.length)
        size = size if plan.length > self.data.size else min(size, self.data.size)
        reuse = self.lists is not self.data.kept_lists
        cases, lists = partition(ops, self.cases, self.lists, slots, plan, size=size, reuse=reuse)
        cases = Cases(*cases[:-1], plan.length)  # a compiled kernel gives it as an array
        return DenseLevel(self.data, self.criterion, sums, parents, cases, lists)

    def categories(self) -> Categories:
        ops, data = self.data.ops, self.data
        features = move(ops, data.categorical, ops.xp.int32)
        groups, sums, count = group_sums(
            ops, self.cases, self.lists, data.targets, features, width=data.width
        )
        places, nodes, ranks = (ops.to_host(array)[:count] for array in groups)
        codes = data.codes_at(places, ranks)
        return Categories(data.categorical[places], nodes, codes, on_host(data, sums, count))


@dataclass
class SparseLevel(Level):
    """The pairs are the runs. Cases stay in the order of their rows."""

    runs: Runs

    def reduced(self, combine: np.ufunc, values: HostArray, initial: float) -> HostArray:
        combined = np.full(len(self), initial, values.dtype)
        combine.at(combined, self._node, values)
        return combined

    def of_nodes(self, values: HostArray) -> HostArray:
        return values.take(self._node)

    def of_features(self, values: HostArray) -> HostArray:
        features = self._on_host.feature
        return values[features, self._node] if values.ndim == 2 else values.take(features)

    def first(self, flags: HostArray, is_asked: HostArray) -> Choice:
        flagged, pairs = flags.nonzero()[0], np.full(len(self), len(flags))
        np.minimum.at(pairs, self._node[flagged], flagged)
        return Choice(
            is_asked.nonzero()[0], self._on_host.feature[pairs[is_asked]], pairs[is_asked]
        )

    def cuts(self, wanted: HostArray, limits: Limits, missing: Missing) -> Cuts:
        if not len(wanted):
            return Cuts(np.empty(0), *np.empty((5, 0), np.int32))
        ops, count = self.data.ops, len(wanted)
        wanted = load(ops, wanted, None, self.runs.node.shape[0])
        arguments = self.cases, self.runs, self.data.targets, self._nodes(), limits, wanted
        found = sparse_cuts(ops, *arguments, criterion=self.criterion)
        return Cuts._make([ops.to_host(array)[:count] for array in found])

    def around(self, choice: Choice, positions: HostArray) -> tuple[HostArray, HostArray]:
        _, values, bounds, *_ = self._on_host
        start, stop = bounds[choice.pair], bounds[choice.pair + 1]
        outer = values[positions].astype(np.float64)
        places = np.where(outer < 0, positions + 1, positions - 1)
        inner = values.take(places, mode="clip")
        has_zeros = stop - start < self.sums.count[choice.node]
        inner[(places < start) | (places == stop) | (has_zeros & ((inner < 0) != (outer < 0)))] = 0
        return np.minimum(outer, inner), np.maximum(outer, inner)

    def following(self, slots: Array, plan: Plan, sums: Sums, parents: HostArray) -> Level:
        ops, size = self.data.ops, min(self.data.ops.coarse(plan.length), self.data.size)
        cases, nodes, numbers = kept_cases(ops, self.cases, slots, plan, size=size)
        runs = split_runs(ops, self.runs, nodes, numbers)
        cases = Cases(*cases[:-1], plan.length)
        return SparseLevel(self.data, self.criterion, sums, parents, cases, runs)

    @cached_property
    def _on_host(self) -> Runs:
        """Without their cases, or runs of padding."""
        values, bounds, feature, node = map(self.data.ops.to_host, self.runs[1:])
        count = bounds.searchsorted(bounds[-1])
        return Runs(None, values, bounds, feature[:count], node[:count])

    @cached_property
    def _node(self) -> HostArray:
        return self._on_host.node.astype(np.intp)  # type: ignore[no-any-return]


def bounds_of(data: Training, counts: HostArray, n_nodes: int) -> Array:
    bounds = np.zeros(n_nodes + 1, np.int32)
    bounds[1 : len(counts) + 1] = counts
    return move(data.ops, np.add.accumulate(bounds, out=bounds))


def on_host(data: Training, sums: Sums, count: int) -> Sums:
    return Sums._make([np.asarray(data.ops.to_host(array)[:count], np.float64) for array in sums])
