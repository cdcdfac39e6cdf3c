"""The outer loop of two-level SMO, for a batch of problems.

Each round picks a working set, optimises it in one kernel call, and passes the changes on to every
residual. Shrinking is the same thing one level up: the members that can still move become a
smaller problem, and its changes reach the others when it is solved.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import move
from tenalgos.kernels.primitives import put_rows
from tenalgos.kernels.smo import SEATS, Duals, is_active, optimize_pairs, slopes, working_sets

SMALLEST_SET, _WHOLE_SET, _LARGEST_SET = 16, 256, 1024
_SET_REDUCTION = 0.1  # of the gap; a working set solved further is undone by the next
_PART_REDUCTION = 0.01  # and after this much, the members left out of a part are looked at again
_MOST_STEPS_AT_ONCE = 2**16
_ROUNDING = 64  # ulps


class Gram(Protocol):
    """The kernel matrix of some rows, which is never formed. Arguments are int32 row numbers."""

    @property
    def most_rows(self) -> int:
        """The largest working set that it can serve."""

    def matrices(self, rows: Array) -> Array:
        """(problems, size, size) values among each problem's rows."""

    def sums(self, members: Array, probes: Array, weights: Array) -> Array:
        """As `kernel_sums`."""


class Settings(NamedTuple):
    tol: float
    max_iter: int | None  # pair steps for each problem; None for `automatic_cap`
    shrinking: bool
    epsilon: float = 0.0


class Problems(NamedTuple):
    """(problems, members) on the host, padded with zeros. See `tenalgos.kernels.smo`."""

    members: HostArray
    targets: HostArray
    lower: HostArray
    upper: HostArray


class Solution(NamedTuple):
    values: HostArray  # (problems, members)
    biases: HostArray
    steps: HostArray
    converged: HostArray


def automatic_cap(n_members: HostArray) -> HostArray:
    """Hopeless problems of a few rows end soon, and large ones get more than LIBSVM allows."""
    return np.clip(10 * n_members**2, 10**4, np.maximum(10**7, 500 * n_members))


def set_size(ops: Backend, n_members: int) -> int:
    """How many members a working set has."""
    if n_members <= _WHOLE_SET:
        return max(_power_above(ops.coarse(n_members)), SMALLEST_SET)
    # A device that likes large tiles is slow to launch, and wants few rounds.
    wanted = max(2 * math.isqrt(n_members), math.isqrt(ops.tile_bytes // 256))
    return min(_power_above(min(wanted, n_members)), _LARGEST_SET)


def solve(
    ops: Backend, gram: Gram, problems: Problems, settings: Settings, progress: Progress
) -> Solution:
    """Optimise from zero until each gap is at most `tol`, or the cap on steps is reached."""
    n_problems, n_members = problems.members.shape
    if settings.max_iter is None:
        caps = automatic_cap(np.count_nonzero(problems.upper > problems.lower, axis=1))
    else:
        caps = np.full(n_problems, min(settings.max_iter, 2**62))
    solver = _Solver(ops, gram, settings, caps, progress)
    width = solver.width_for(ops.padded(n_members))
    padded = np.zeros((len(Duals._fields), n_problems, width))
    padded[1:, :, :n_members] = problems[1:]
    members = np.zeros((n_problems, width), np.int32)
    members[:, :n_members] = problems.members
    rounding = _ROUNDING * float(ops.xp.finfo(ops.wide).eps)
    tols = np.maximum(settings.tol, rounding * np.abs(problems.targets).max(axis=1))
    duals = Duals(*(move(ops, field, ops.wide) for field in padded))
    duals, gaps = solver.optimize(np.arange(n_problems), move(ops, members), duals, tols)
    values, biases = map(ops.to_host, _finished(ops, duals, settings.epsilon, rounding))
    return Solution(values[:, :n_members], biases, solver.steps, gaps <= tols)


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


class _Solver:
    def __init__(
        self, ops: Backend, gram: Gram, settings: Settings, caps: HostArray, progress: Progress
    ) -> None:
        self.ops, self.gram, self.caps, self.progress = ops, gram, caps, progress
        self.epsilon, self.shrinking = settings.epsilon, settings.shrinking
        self.steps = np.zeros(len(caps), np.int64)

    def width_for(self, n_members: int) -> int:
        """With the padding that makes buckets equally long."""
        size = self._size_for(n_members)
        return max(-(-n_members * SEATS // size), SEATS) * size // SEATS

    def optimize(
        self, ids: HostArray, members: Array, duals: Duals, tols: HostArray
    ) -> tuple[Duals, HostArray]:
        """The problems with the given numbers after optimising, and their gaps."""
        ops, (n_problems, width) = self.ops, members.shape
        size = self._size_for(width)
        places = move(ops, np.arange(n_problems)[:, None] * width + np.arange(size), ops.index)
        none_taken = taken = move(ops, np.zeros(n_problems, np.int32))
        while True:
            places, *status = working_sets(ops, duals, places, self.epsilon)
            gaps, n_active, n_taken = ops.to_host(_stacked(ops, *status, taken))
            self.steps[ids] += n_taken.astype(np.int64)
            left = self.caps[ids] - self.steps[ids]
            unsolved = np.flatnonzero((gaps > tols) & (gaps < np.inf) & (left > 0))
            if not len(unsolved):
                return duals, gaps
            part, part_width = self._part(unsolved, int(n_active[unsolved].max()), width, size)
            if 2 * len(part) * part_width <= n_problems * width:
                stops = tols if part_width == width else np.maximum(tols, _PART_REDUCTION * gaps)
                duals = self._through_part(ids, members, duals, stops, part, part_width)
                taken = none_taken
                continue
            stops = tols if size == width else np.maximum(tols, _SET_REDUCTION * gaps)
            # Calls lengthen as a hard problem goes on, and stay short enough for Ctrl-C.
            budgets = np.minimum(left, np.clip(self.steps[ids], 8 * size, _MOST_STEPS_AT_ONCE))
            duals, taken = self._through_sets(members, duals, places, stops, budgets)
            self.progress.advance()

    def _size_for(self, n_members: int) -> int:
        return min(set_size(self.ops, n_members), _power_above(self.gram.most_rows + 1) // 2)

    def _part(
        self, unsolved: HostArray, n_active: int, width: int, size: int
    ) -> tuple[HostArray, int]:
        """The problems and the number of members that are still worth working on."""
        narrow = self.width_for(self.ops.coarse(max(n_active, size)))
        if self.ops.compiles_each_shape:  # a problem that is repeated has the same answer twice
            unsolved = np.resize(unsolved, _power_above(math.isqrt(len(unsolved) - 1) + 1) ** 2)
        return unsolved, narrow if self.shrinking and 2 * narrow <= width else width

    def _through_sets(
        self, members: Array, duals: Duals, places: Array, stops: HostArray, budgets: HostArray
    ) -> tuple[Duals, Array]:
        ops = self.ops
        rows, chosen = _at(ops, members, duals, places)
        limits = move(ops, stops, ops.wide), move(ops, budgets.astype(np.int32))
        values, taken = optimize_pairs(ops, self.gram.matrices(rows), chosen, self.epsilon, *limits)
        sums = self.gram.sums(members, rows, values - chosen.values)
        return _after_sets(ops, duals, places, values, sums), taken

    def _through_part(
        self,
        ids: HostArray,
        members: Array,
        duals: Duals,
        stops: HostArray,
        part: HostArray,
        width: int,
    ) -> Duals:
        ops = self.ops
        inside, outside = _split(ops, duals, move(ops, part, ops.index), self.epsilon, width=width)
        rows, start = _at(ops, members, duals, inside)
        solved, _ = self.optimize(ids[part], rows, start, stops[part])
        if outside is not None:
            changes, n_changed = _changes(ops, duals.values, inside, solved.values)
            n_probes = min(ops.coarse(max(int(n_changed), 1)), width)
            others, rest = _at(ops, members, duals, outside)
            sums = self.gram.sums(others, *_nonzero_first(ops, rows, changes, count=n_probes))
            duals = _after_part(ops, duals, outside, rest._replace(residuals=rest.residuals - sums))
        return _after_part(ops, duals, inside, solved)


@step
def _stacked(ops: Backend, gaps: Array, n_active: Array, taken: Array) -> Array:
    """All that the host needs from a round, for one read."""
    return ops.xp.stack([gaps, n_active, ops.cast(taken, ops.wide)])


def _get(ops: Backend, array: Array, places: Array) -> Array:
    xp = ops.xp
    return xp.reshape(xp.take(xp.reshape(array, (-1,)), xp.reshape(places, (-1,))), places.shape)


@step
def _at(ops: Backend, members: Array, duals: Duals, places: Array) -> tuple[Array, Duals]:
    return _get(ops, members, places), Duals(*(_get(ops, field, places) for field in duals))


def _put(ops: Backend, array: Array, places: Array, values: Array) -> Array:
    flat = (ops.xp.reshape(each, (-1,)) for each in (array, places, values))
    return ops.xp.reshape(put_rows(ops, *flat), array.shape)


@step
def _after_sets(ops: Backend, duals: Duals, places: Array, values: Array, sums: Array) -> Duals:
    return Duals(_put(ops, duals.values, places, values), duals.residuals - sums, *duals[2:])


@step
def _after_part(ops: Backend, duals: Duals, places: Array, part: Duals) -> Duals:
    values = _put(ops, duals.values, places, part.values)
    return Duals(values, _put(ops, duals.residuals, places, part.residuals), *duals[2:])


@step
def _split(
    ops: Backend, duals: Duals, problems: Array, epsilon: float, *, width: int
) -> tuple[Array, Array | None]:
    """The places of `width` members of each problem, with all the active ones; and of the rest."""
    xp, whole = ops.xp, duals.values.shape[1]
    starts = problems[:, None] * whole
    if width == whole:
        return starts + ops.arange(whole), None
    active = is_active(ops, *slopes(ops, duals, epsilon))
    order = xp.argsort(ops.cast(~xp.take(active, problems, axis=0), xp.int8), axis=1, stable=True)
    places = starts + ops.cast(order, ops.index)
    return places[:, :width], places[:, width:]


@step
def _changes(ops: Backend, old: Array, places: Array, new: Array) -> tuple[Array, Array]:
    """The changes of the values at the places, and how many the busiest problem has."""
    changes = new - _get(ops, old, places)
    return changes, ops.xp.max(ops.xp.count_nonzero(changes, axis=1))


@step
def _nonzero_first(ops: Backend, rows: Array, weights: Array, *, count: int) -> tuple[Array, Array]:
    xp = ops.xp
    order = xp.argsort(ops.cast(weights == 0, xp.int8), axis=1, stable=True)[:, :count]
    return xp.take_along_axis(rows, order, axis=1), xp.take_along_axis(weights, order, axis=1)


@step
def _finished(ops: Backend, duals: Duals, epsilon: float, rounding: float) -> tuple[Array, Array]:
    """The values and the biases, which are LIBSVM's.

    A bias is the mean slope of the free members. With none, it is the middle of the range that
    the others allow; so a value that missed a bound only by rounding must not count as free.
    """
    xp, (values, residuals, lower, upper) = ops.xp, duals
    slack = rounding * xp.minimum(xp.max(xp.abs(values), axis=1, keepdims=True), upper - lower)
    values = xp.where(
        values > upper - slack, upper, xp.where(values < lower + slack, lower, values)
    )
    values = xp.where(xp.abs(values) > slack, values, 0.0)
    rising, falling = slopes(ops, Duals(values, residuals, lower, upper), epsilon)
    is_free = (values > lower) & (values < upper) & (values != 0)
    n_free = xp.sum(ops.cast(is_free, ops.wide), axis=1)
    mean = xp.sum(xp.where(is_free, rising, 0.0), axis=1) / n_free
    return values, xp.where(
        n_free > 0, mean, (xp.max(rising, axis=1) + xp.min(falling, axis=1)) / 2
    )
