"""Cutting and splitting the runs of sparse rows. Most are a few cells long, so loops are scalar."""

import math
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels import criteria
from tenalgos.kernels.cases import Cases, are_labels
from tenalgos.kernels.criteria import LIGHTEST_SIDE, Criterion
from tenalgos.kernels.sparse_splits import Runs
from tenalgos.kernels.splits import Cuts, Limits, Nodes
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, inline, signed, unsigned
from tenalgos_numpy.rowwise import factor_at
from tenalgos_numpy.trees.sums import compiled_cases

_squared_error = inline(criteria.squared_error)
_information = inline(criteria.information(math.log, max))


class _Terms(NamedTuple):
    """What the cases add to the sums of a side, in shares of their node's weight."""

    shares: HostArray  # (cases,)
    columns: HostArray  # (cases, outputs) the class or the target
    amounts: HostArray  # (cases, outputs) the share, or it times the target less the node's mean
    totals: HostArray  # (nodes, width)


def sparse_cuts(
    ops: Backend,
    cases: Cases,
    runs: Runs,
    targets: HostArray,
    nodes: Nodes,
    limits: Limits,
    wanted: HostArray,
    *,
    criterion: Criterion,
) -> Cuts:
    shape, width = (cases.length, len(targets)), nodes.means.shape[1]
    terms = _Terms(
        np.empty(cases.length),
        np.empty(shape, np.int32),
        np.empty(shape),
        np.zeros_like(nodes.means),
    )
    _prepare(compiled_cases(cases), targets, are_labels(ops, targets), nodes, terms)
    gain, left, total = np.empty((3, len(wanted)))
    cuts = Cuts._make([gain, *np.zeros((3, len(wanted)), np.int32), left, total])
    limits = Limits(int(limits.rows), *map(float, limits[1:]))
    rules = limits, criteria.tie_margin(ops), criterion == "entropy"

    def task(some: slice) -> None:
        work = np.empty(width), np.empty(cases.length), np.empty(cases.length)
        _search(runs, terms, nodes, *rules, wanted, some.start, some.stop, *work, cuts)

    per_cell = 128 + width * (256 if criterion == "entropy" else 16)
    threads.run(task, threads.ranges(len(wanted), per_cell * len(runs.cases) / len(wanted), 1))
    return cuts


@compiled
def _prepare(cases: Any, targets: HostArray, are_labels: bool, nodes: Nodes, terms: _Terms) -> None:
    for i in range(len(cases.rows)):
        node = cases.nodes[i]
        terms.shares[i] = share = factor_at(cases.weights, i) / nodes.weight[node]
        for output in range(len(targets)):
            target = targets[output, cases.rows[i]]
            column = signed(target) if are_labels else output
            amount = share if are_labels else share * (target - nodes.means[node, output])
            terms.columns[i, output], terms.amounts[i, output] = column, amount
            terms.totals[node, column] += amount


@compiled
def _search(
    runs: Runs,
    terms: _Terms,
    nodes: Nodes,
    limits: Limits,
    margin: float,
    is_entropy: bool,
    wanted: HostArray,
    first: int,
    last: int,
    sums: HostArray,
    gains: HostArray,
    sides: HostArray,
    cuts: Cuts,
) -> None:
    for run in range(unsigned(first), unsigned(last)):
        node, start = unsigned(runs.node[run]), signed(runs.bounds[run])
        n = (runs.bounds[run + unsigned(1)] - start) * wanted[run]
        values, listed = runs.values[start : start + n], runs.cases[start : start + n]
        whole, n_all = nodes.weight[node], nodes.bounds[node + unsigned(1)] - nodes.bounds[node]
        least = max(min(limits.share * whole, limits.cap), limits.weight) / whole - margin
        n_negative, best, n_cuts, side = 0, -np.inf, 0, 0.0
        while n_negative < n and values[n_negative] < 0:
            n_negative += 1
        # Up the negative cells, and then down the positive ones.
        for turn in range(n):
            is_negative = turn < n_negative
            n_outer = turn + 1 - (0 if is_negative else n_negative)
            at, inner = (turn, turn + 1) if is_negative else (n - n_outer, n - n_outer - 1)
            if n_outer == 1:
                sums[:], side = 0, 0.0
            case = unsigned(listed[unsigned(at)])
            side += terms.shares[case]
            for output in range(terms.columns.shape[1]):
                sums[unsigned(terms.columns[case, output])] += terms.amounts[case, output]
            is_cut = not 0 <= inner < n or values[unsigned(inner)] != values[unsigned(at)]
            is_cut &= is_negative or inner >= n_negative or n < n_all
            is_cut &= min(n_outer, n_all - n_outer) >= limits.rows and min(side, 1 - side) >= least
            gain = whole * _gain(sums, terms.totals[node], side, is_entropy) if is_cut else -np.inf
            gains[unsigned(at)], sides[unsigned(at)] = gain, side
            best, n_cuts = max(best, gain), n_cuts + is_cut
        at, enough = 0, best - margin * abs(best) - nodes.floors[node]
        while n_cuts and gains[unsigned(at)] < enough:
            at += 1
        cuts.gain[run], cuts.position[run], cuts.n_cuts[run] = best, start + at, n_cuts
        cuts.left[run] = whole * (sides[at] if at < n_negative else 1 - sides[at])
        cuts.total[run] = whole


@inline
def _gain(sums: HostArray, totals: HostArray, side: float, is_entropy: bool) -> float:
    outer, inner, gain = max(side, LIGHTEST_SIDE), max(1 - side, LIGHTEST_SIDE), 0.0
    for column in range(unsigned(0), unsigned(len(sums))):
        excess = sums[column] - totals[column] * side
        if not is_entropy:
            gain += _squared_error(excess, outer, inner)
        elif totals[column] > 0:
            gain += _information(excess, totals[column], outer, inner)
    return gain


def split_runs(ops: Backend, runs: Runs, nodes: HostArray, numbers: HostArray) -> Runs:
    n_cells = len(runs.cases)
    bounds, feature, node = np.empty((3, min(2 * len(runs.node), n_cells) + 2), np.int32)
    cases, values = np.empty(n_cells + 1, np.int32), np.empty(n_cells + 1, runs.values.dtype)
    new = Runs(cases, values, bounds, feature, node)
    count = _split(runs, nodes, numbers, new)
    kept = slice(bounds[count])
    return Runs(cases[kept], values[kept], bounds[: count + 1], feature[:count], node[:count])


@compiled
def _split(old: Runs, nodes: HostArray, numbers: HostArray, new: Runs) -> int:
    """Returns the number of new runs."""
    count = end = new.bounds[0] = 0
    for run in range(len(old.node)):
        start, stop = unsigned(old.bounds[run]), unsigned(old.bounds[run + 1])
        lowest, highest = np.uint32(2**31), -1  # as an unsigned number, -1 is never lowest
        for at in range(start, stop):
            node = nodes[unsigned(old.cases[at])]
            lowest, highest = min(lowest, np.uint32(node)), max(highest, node)
        for child in range(signed(lowest), highest + 1):
            for at in range(start, stop):
                case = unsigned(old.cases[at])
                new.cases[unsigned(end)], new.values[unsigned(end)] = numbers[case], old.values[at]
                end += nodes[case] == child
            new.feature[count], new.node[count] = old.feature[run], child
            count += 1
            new.bounds[count] = end
    return count
