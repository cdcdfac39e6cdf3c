"""The best cut of each feature at each node."""

import math
from typing import Any, get_args

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.kernels import criteria
from tenalgos.kernels.cases import MISSING_RANK, Cases, Lists, are_labels
from tenalgos.kernels.criteria import Criterion
from tenalgos.kernels.splits import Cuts, Limits, Missing, Nodes
from tenalgos_numpy import simd, threads
from tenalgos_numpy.jit import by_type, compiled, inline, signed, unsigned
from tenalgos_numpy.simd import (
    lanes_of,
    load,
    load_part,
    store,
    where,
)
from tenalgos_numpy.trees.gains import Buffers, Level, gains_at, may_reach, run_up, sum_gains
from tenalgos_numpy.trees.sums import compiled_cases

_SIDES = get_args(Missing.__value__)
_RIGHT, _LEFT = _SIDES.index("right"), _SIDES.index("left")
_SPARE = 64  # cells past the end of a buffer, so that whole vectors fit


def best_cuts(
    ops: Backend,
    cases: Cases,
    lists: Lists,
    targets: HostArray,
    nodes: Nodes,
    limits: Limits,
    wanted: HostArray,
    *,
    criterion: Criterion,
    missing: Missing,
) -> Cuts:
    level = Level(
        nodes.bounds,
        np.empty((len(targets), cases.length, 1 if cases.weights is None else 2)),
        np.empty((len(targets), len(nodes.floors)), np.int32),
        nodes.floors,
        Limits(int(limits.rows), *map(float, limits[1:])),
        criteria.tie_margin(ops),
        criterion == "entropy",
        2.0 if are_labels(ops, targets) else 1.0,
        _SIDES.index(missing),
    )
    numbers = np.empty(nodes.means.shape[1], np.int32)
    largest = _prepare(targets, compiled_cases(cases), nodes.means, numbers, level)
    (gain, left, total) = np.zeros((3, *wanted.shape))
    whole = np.zeros((3, *wanted.shape), np.int32)
    cuts = Cuts._make([gain, *whole, left, total])

    def task(some: slice) -> None:
        buffers = Buffers(*simd.aligned((5, largest + -largest % 8 + _SPARE), np.float64))
        for step in threads.steps(some, per_column):
            _search(lists, level, wanted, step.start, step.stop, buffers, cuts)

    n_passes = 1 + math.ceil(len(numbers) / 8) * (len(numbers) > 2)
    per_case = 64 * len(targets) * (1 + level.is_entropy) * n_passes
    per_column = per_case * cases.length + 2048 * wanted.shape[1]
    threads.run(task, threads.ranges(len(wanted), per_column, multiple=1))
    return cuts


def _number_terms(
    targets: HostArray, rows: HostArray, mean: float, numbers: HostArray, terms: HostArray
) -> int:
    for i in range(unsigned(0), unsigned(len(rows))):
        terms[i] = targets[unsigned(rows[i])] - mean
    return 2


def _label_terms(
    targets: HostArray, rows: HostArray, mean: float, numbers: HostArray, terms: HostArray
) -> int:
    """Number the classes as they turn up."""
    numbers[:], count = -1, 0
    for i in range(unsigned(0), unsigned(len(rows))):
        label = unsigned(targets[unsigned(rows[i])])
        if numbers[label] < 0:
            numbers[label], count = count, count + 1
        terms[i] = numbers[label]
    return count


_write_terms = by_type(
    lambda targets: _label_terms if targets.dtype.bitwidth == 32 else _number_terms
)


@compiled
def _prepare(
    targets: HostArray, cases: Any, means: HostArray, numbers: HostArray, level: Level
) -> int:
    """Fill in the level's terms and classes. Returns the most cases of any node."""
    largest = 0
    for node in range(len(means)):
        own = slice(level.bounds[node], level.bounds[node + 1])
        weights, largest = cases.weights[own], max(largest, own.stop - own.start)
        for output in range(len(targets)):
            terms = level.terms[output, own]
            count = _write_terms(
                targets[output], cases.rows[own], means[node, output], numbers, terms[:, 0]
            )
            level.n_classes[output, node] = count
            for i in range(unsigned(0), unsigned(len(weights))):
                terms[i, 0], terms[i, 1] = (
                    terms[i, 0] * (weights[i] if count == 2 else 1),
                    weights[i],
                )
    return largest


@compiled
def _search(
    lists: Lists,
    level: Level,
    wanted: HostArray,
    first: int,
    last: int,
    buffers: Buffers,
    cuts: Cuts,
) -> None:
    for f in range(first, last):
        for node in range(wanted.shape[1]):
            start, stop = signed(level.bounds[node]), signed(level.bounds[node + 1])
            cuts.gain[f, node] = -np.inf
            if not wanted[f, node]:
                continue
            listed = lists.cases[f, start:stop]
            ranks = lists.ranks[f, start:stop]
            n_known = stop - start
            while n_known and ranks[n_known - 1] == MISSING_RANK:
                n_known -= 1
            cuts.n_missing[f, node] = len(listed) - n_known
            # The cases that are on the left of every cut come first.
            leading = listed[n_known if level.missing == _LEFT else len(listed) :]
            n = len(listed) if level.missing == _RIGHT else n_known
            if n == 0 or ranks[0] == ranks[n - 1]:
                continue
            is_summed = len(level.terms) > 1 or level.n_classes[0, node] > 2
            if is_summed:
                sum_gains(level, node, leading, listed[:n], ranks[:n], buffers)
            else:
                run_up(level.terms[0], leading, listed[:n], buffers)
            gain, at, n_cuts = _pick(ranks[:n], len(leading), level, node, is_summed, buffers)
            cuts.gain[f, node] = gain
            cuts.position[f, node] = start + at
            cuts.n_cuts[f, node] = n_cuts
            cuts.left[f, node], cuts.total[f, node] = buffers.left[at], buffers.left[n - 1]


@inline
def _pick(
    ranks: HostArray, n_leading: int, level: Level, node: int, is_summed: bool, buffers: Buffers
) -> tuple[Any, int, int]:
    """The highest gain within the limits, the first place with as much, and the number of cuts."""
    like, limits, total = simd.pair_zeros(buffers.gains), level.limits, buffers.left[len(ranks) - 1]
    least = max(min(limits.share * total, limits.cap), limits.weight) - level.margin * total
    unit, mean = 1 / total, buffers.sums[len(ranks) - 1] / total
    allowed = buffers.gains if is_summed else buffers.sums  # in place, which spares the cache
    start, stop = max(limits.rows - n_leading, 1) - 1, len(ranks) - limits.rows
    following, floor = ranks[1 : max(stop, 0) + 1], level.floors[node] / total
    best = enough = -np.inf
    n_cuts = 0
    for at in range(start, stop, lanes_of(like)):
        left = load(buffers.left, at, like)
        is_cut = load_part(ranks, at, like) < load_part(following, at, like)  # false past the end
        is_cut = is_cut & (simd.minimum(left, total - left) > least)
        count, gains = simd.count_true(is_cut), like - np.inf
        if count and (is_summed or may_reach(enough, at, unit, mean, level, buffers)):
            gains = (
                load(buffers.gains, at, like)
                if is_summed
                else gains_at(at, unit, mean, level, buffers)
            )
            gains = where(is_cut, gains, -np.inf)
            if simd.count_true(gains > best):
                best = -simd.lane_min(0 - gains)
                enough = best - level.margin * abs(best) - floor
        store(allowed, at, gains)
        n_cuts += count
    for at in range(start, stop if n_cuts else start, lanes_of(like)):
        reaching = simd.unset_bits(load(allowed, at, like) < enough)
        if reaching:
            return best * total, at + simd.lowest_bit(reaching), n_cuts
    return -np.inf, 0, 0
