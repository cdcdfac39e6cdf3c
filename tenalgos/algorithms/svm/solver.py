"""The outer loop of two-level SMO, for a batch of problems.

Each round picks a working set, optimises it in one kernel call, and passes the changes on to every
residual. Shrinking is the same thing one level up: the members that can still move become a
smaller problem, and its changes reach the others when it is solved.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from tenalgos.algorithms.svm.faces import Faces
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.memory import within_limit
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import host_dtype, move
from tenalgos.kernels.primitives import put_rows
from tenalgos.kernels.smo import (
    SEATS,
    Choice,
    Duals,
    is_active,
    is_free,
    optimize_pairs,
    slopes,
    working_sets,
)

SMALLEST_SET, _WHOLE_SET, _LARGEST_SET = 16, 128, 1024
_ROUND_VALUES = 2**18  # kernel values that cost as much as the calls of a round
_COMPILE_VALUES = 2**27  # and those after which it pays to compile for a smaller shape
_SET_REDUCTION = 0.1  # of the gap; a working set solved further is undone by the next
_MOST_STEPS_AT_ONCE = 2**16
# A pair step's calls cost as much as so many members, and so many members about half a second.
_STEP_MEMBERS, _LONG_WORK = 2**11, 2**24
_ROUNDING_ULPS = 64
NO_CAP = 2**62


class Gram(Protocol):
    """The kernel matrix of some rows, served in parts. Arguments are int32 row numbers."""

    @property
    def most_rows(self) -> int:
        """The largest working set that it can serve."""

    def focus(self, members: Array) -> None:
        """Until the next call, only values against these rows are asked for."""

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
    caps: HostArray = np.clip(10 * n_members**2, 10**4, np.maximum(10**7, 500 * n_members))
    return caps


def batch_bytes(ops: Backend) -> int:
    """About the most that the working sets and the state of one batch should take."""
    return within_limit(ops.block_bytes, share=0.25) // 4


def set_size(ops: Backend, n_problems: int, n_members: int, n_steps: int = 0) -> int:
    """How many members a working set should have: more for a large or a stubborn problem."""
    if ops.prefers_few_calls or n_members <= _WHOLE_SET:
        wanted = n_members
    else:
        worth_a_round = math.isqrt(_ROUND_VALUES // n_problems)
        wanted = _power_below(max(worth_a_round, 4 * math.isqrt(n_members + n_steps)))
    wanted = _power_above(ops.coarse(min(wanted, n_members)))
    return min(max(wanted, SMALLEST_SET), _LARGEST_SET)


def solve(
    ops: Backend, gram: Gram, problems: Problems, settings: Settings, progress: Progress
) -> Solution:
    """Optimise from zero until each gap is at most `tol`, or the cap on steps is reached."""
    n_problems, n_members = problems.members.shape
    solver = _Solver(ops, gram, problems, settings, progress)
    width = solver.width_for(n_problems, ops.padded(n_members))
    padded = np.zeros((len(Duals._fields), n_problems, width))
    padded[1:, :, :n_members] = problems[1:]
    members = np.zeros((n_problems, width), np.int32)
    members[:, :n_members] = problems.members
    duals = Duals(*(move(ops, field, ops.wide) for field in padded))
    duals, gaps = solver.optimize(np.arange(n_problems), move(ops, members), duals)
    values, biases = map(ops.to_host, _finished(ops, duals, settings.epsilon))
    return Solution(values[:, :n_members], biases, solver.steps, gaps <= solver.tols)


def _rounding(ops: Backend) -> float:
    return _ROUNDING_ULPS * float(ops.xp.finfo(ops.wide).eps)


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _power_below(count: int) -> int:
    return 1 << (count.bit_length() - 1)


class _Solver:
    def __init__(
        self, ops: Backend, gram: Gram, problems: Problems, settings: Settings, progress: Progress
    ) -> None:
        self.ops, self.gram, self.progress = ops, gram, progress
        self.epsilon, self.shrinking = settings.epsilon, settings.shrinking
        n_problems, self.n_members = problems.members.shape
        self.steps, self.work = np.zeros(n_problems, np.int64), 0
        if settings.max_iter is None:
            self.caps = automatic_cap(np.count_nonzero(problems.upper > problems.lower, axis=1))
        else:
            self.caps = np.full(n_problems, min(settings.max_iter, NO_CAP))
        tols = np.maximum(settings.tol, _rounding(ops) * np.abs(problems.targets).max(axis=1))
        self.tols = tols.astype(host_dtype(ops.wide, ops.xp))  # as the device will see them
        self.faces = Faces(ops, self.n_members, self.tols, self.epsilon)
        # The most of the work that a part may keep, if it is to be worth the calls that make it.
        self.part_share = 0.5 if ops.prefers_few_calls else 0.75

    def width_for(self, n_problems: int, n_members: int) -> int:
        """With padding, to be one working set or to fill the buckets of any that fits."""
        if n_members <= self._size_for(n_problems):
            return max(_power_above(n_members), SMALLEST_SET)
        n_buckets = min(_power_below(n_members), _LARGEST_SET) // SEATS
        return -(-n_members // n_buckets) * n_buckets

    def optimize(self, ids: HostArray, members: Array, duals: Duals) -> tuple[Duals, HostArray]:
        """The problems with the given numbers after optimising, and their gaps."""
        ops, (n_problems, width), tols = self.ops, members.shape, self.tols[ids]
        none_taken = taken = move(ops, np.zeros(n_problems, np.int32))
        starts, size, n_values = np.arange(n_problems)[:, None] * width, 0, 0
        self.gram.focus(members)
        while True:
            if size != (wanted := min(self._size_for(n_problems), _power_below(width))):
                size, places = wanted, move(ops, starts + np.arange(wanted), ops.index)
            choice = working_sets(ops, duals, places, self.epsilon)
            places, (gaps, n_active, n_taken) = (
                choice.places,
                ops.to_host(_news(ops, choice, taken)),
            )
            self.steps[ids] += n_taken.astype(np.int64)
            self.work += int(n_taken.max()) * (_STEP_MEMBERS + n_problems * size)
            left = self.caps[ids] - self.steps[ids]
            unsolved = np.flatnonzero((gaps > tols) & (gaps < np.inf) & (left > 0))
            if not len(unsolved):
                return duals, gaps
            part, part_width = self._part(unsolved, int(n_active[unsolved].max()), width, size)
            may_reshape = n_values >= _COMPILE_VALUES or not ops.compiles_each_shape
            if may_reshape and len(part) * part_width <= self.part_share * n_problems * width:
                duals = self._through_part(ids, members, duals, part, part_width)
                taken = none_taken
                continue
            stops = tols if size == width else np.maximum(tols, _SET_REDUCTION * gaps)
            # Calls lengthen as a hard problem goes on, but leave turns to Newton steps and Ctrl-C.
            waits = np.maximum(self.faces.waits(ids, self.steps[ids]), 8 * width)
            budgets = np.minimum(
                left, np.clip(np.minimum(self.steps[ids] // 16, waits), 8 * size, _MOST_STEPS_AT_ONCE)
            )
            steps = np.where(gaps > tols, self.steps[ids], 0)  # a solved problem is not stubborn
            duals, taken = self._through_sets(ids, steps, members, duals, places, stops, budgets)
            n_values += n_problems * width * size
            self.progress.advance()

    def _size_for(self, n_problems: int) -> int:
        wanted = set_size(self.ops, n_problems, self.n_members, int(self.steps.max()))
        fitting = max(math.isqrt(batch_bytes(self.ops) // (8 * n_problems)), _WHOLE_SET)
        return min(wanted, _power_below(min(fitting, self.gram.most_rows)))

    def _part(
        self, unsolved: HostArray, n_active: int, width: int, size: int
    ) -> tuple[HostArray, int]:
        """The problems and the number of members that are still worth working on."""
        if self.ops.compiles_each_shape:  # a problem that is repeated has the same answer twice
            unsolved = np.resize(unsolved, _power_above(math.isqrt(len(unsolved) - 1) + 1) ** 2)
        narrow = self.width_for(len(unsolved), self.ops.coarse(max(n_active, size)))
        return unsolved, narrow if self.shrinking and narrow <= self.part_share * width else width

    def _through_sets(
        self,
        ids: HostArray,
        steps: HostArray,
        members: Array,
        duals: Duals,
        places: Array,
        stops: HostArray,
        budgets: HostArray,
    ) -> tuple[Duals, Array]:
        ops = self.ops.for_long_work() if self.work > _LONG_WORK else self.ops
        rows, chosen = _at(ops, members, duals, places)
        limits = move(ops, stops, ops.wide), move(ops, budgets.astype(np.int32))
        grams = self.gram.matrices(rows)
        start = self.faces.improved(ids, steps, grams, chosen)
        values, taken = optimize_pairs(ops, grams, start, self.epsilon, *limits)
        sums = self.gram.sums(members, rows, values - chosen.values)
        return _after_sets(ops, duals, places, values, sums), taken

    def _through_part(
        self, ids: HostArray, members: Array, duals: Duals, part: HostArray, width: int
    ) -> Duals:
        ops = self.ops
        inside, outside = _split(ops, duals, move(ops, part, ops.index), self.epsilon, width=width)
        rows, start = _at(ops, members, duals, inside)
        solved, _ = self.optimize(ids[part], rows, start)
        if outside is not None:
            changes, n_changed = _changes(ops, duals.values, inside, solved.values)
            n_probes = min(ops.coarse(max(int(n_changed), 1)), width)
            others, rest = _at(ops, members, duals, outside)
            self.gram.focus(others)
            sums = self.gram.sums(others, *_nonzero_first(ops, rows, changes, count=n_probes))
            duals = _after_part(ops, duals, outside, rest._replace(residuals=rest.residuals - sums))
        self.gram.focus(members)
        return _after_part(ops, duals, inside, solved)


@step
def _news(ops: Backend, choice: Choice, taken: Array) -> Array:
    """All that the host needs from a round, for one read."""
    return ops.xp.stack([choice.gaps, choice.n_active, ops.cast(taken, ops.wide)])


@step
def looked_up(ops: Backend, array: Array, places: Array) -> Array:
    """The cells of the flattened array, in the shape of `places`."""
    xp = ops.xp
    return xp.reshape(xp.take(xp.reshape(array, (-1,)), xp.reshape(places, (-1,))), places.shape)


@step
def _at(ops: Backend, members: Array, duals: Duals, places: Array) -> tuple[Array, Duals]:
    return looked_up(ops, members, places), Duals(
        *(looked_up(ops, field, places) for field in duals)
    )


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
    changes = new - looked_up(ops, old, places)
    return changes, ops.xp.max(ops.xp.count_nonzero(changes, axis=1))


@step
def _nonzero_first(ops: Backend, rows: Array, weights: Array, *, count: int) -> tuple[Array, Array]:
    xp = ops.xp
    order = xp.argsort(ops.cast(weights == 0, xp.int8), axis=1, stable=True)[:, :count]
    return xp.take_along_axis(rows, order, axis=1), xp.take_along_axis(weights, order, axis=1)


@step
def _finished(ops: Backend, duals: Duals, epsilon: float) -> tuple[Array, Array]:
    """The values and the biases, which are LIBSVM's.

    A bias is the mean slope of the free members. With none, it is the middle of the range that
    the others allow; so a value that missed a bound only by rounding must not count as free.
    """
    xp, (values, residuals, lower, upper) = ops.xp, duals
    slack = _rounding(ops) * xp.minimum(
        xp.max(xp.abs(values), axis=1, keepdims=True), upper - lower
    )
    values = xp.where(
        values > upper - slack, upper, xp.where(values < lower + slack, lower, values)
    )
    values = xp.where(xp.abs(values) > slack, values, 0.0)
    duals = Duals(values, residuals, lower, upper)
    (rising, falling), free = slopes(ops, duals, epsilon), is_free(duals)
    n_free = xp.sum(ops.cast(free, ops.wide), axis=1)
    mean = xp.sum(xp.where(free, rising, 0.0), axis=1) / n_free
    return values, xp.where(
        n_free > 0, mean, (xp.max(rising, axis=1) + xp.min(falling, axis=1)) / 2
    )
