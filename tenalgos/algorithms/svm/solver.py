"""The outer loop of two-level SMO, for a batch of problems.

Each round picks a working set, optimises it in one kernel call, and passes the changes on to every
residual. Shrinking is the same thing one level up: the members that can still move become a
smaller problem, and its changes reach the others when it is solved.
"""

from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.svm.faces import Faces
from tenalgos.algorithms.svm.grams import Gram
from tenalgos.algorithms.svm.places import (
    active_places,
    after_part,
    after_sets,
    changes_at,
    members_at,
    nonzero_first,
)
from tenalgos.algorithms.svm.sizes import Sizes
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import host_dtype, move
from tenalgos.kernels.smo import Choice, Duals, is_free, optimize_pairs, slopes, working_sets

_SET_REDUCTION = 0.1  # of the gap; a working set solved further is undone by the next
_MOST_STEPS_AT_ONCE = 2**16
# A pair step's calls cost as much as so many members, and so many members about half a second.
_STEP_MEMBERS, _LONG_WORK = 2**11, 2**24
_ROUNDING_ULPS = 64
NO_CAP = 2**62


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


def solve(
    ops: Backend, gram: Gram, problems: Problems, settings: Settings, progress: Progress
) -> Solution:
    """Optimise from zero until each gap is at most `tol`, or the cap on steps is reached."""
    n_problems, n_members = problems.members.shape
    solver = _Solver(ops, gram, problems, settings, progress)
    width = solver.sizes.width(n_problems, ops.padded(n_members), 0)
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


class _Solver:
    def __init__(
        self, ops: Backend, gram: Gram, problems: Problems, settings: Settings, progress: Progress
    ) -> None:
        self.ops, self.gram, self.progress = ops, gram, progress
        self.epsilon, (n_problems, n_members) = settings.epsilon, problems.members.shape
        self.sizes = Sizes(ops, n_members, gram.most_rows, settings.shrinking)
        self.steps, self.work = np.zeros(n_problems, np.int64), 0
        if settings.max_iter is None:
            self.caps = automatic_cap(np.count_nonzero(problems.upper > problems.lower, axis=1))
        else:
            self.caps = np.full(n_problems, min(settings.max_iter, NO_CAP))
        tols = np.maximum(settings.tol, _rounding(ops) * np.abs(problems.targets).max(axis=1))
        self.tols = tols.astype(host_dtype(ops.wide, ops.xp))  # as the device will see them
        self.faces = Faces(ops, n_members, self.tols, self.epsilon)

    def optimize(self, ids: HostArray, members: Array, duals: Duals) -> tuple[Duals, HostArray]:
        """The problems with the given numbers after optimising, and their gaps."""
        ops, (n_problems, width), tols = self.ops, members.shape, self.tols[ids]
        none_taken = taken = move(ops, np.zeros(n_problems, np.int32))
        starts, size, n_values = np.arange(n_problems)[:, None] * width, 0, 0
        self.gram.focus(members)
        while True:
            if size != (wanted := self.sizes.of_set(n_problems, width, int(self.steps.max()))):
                size, places = wanted, move(ops, starts + np.arange(wanted), ops.index)
            choice = working_sets(ops, duals, places, self.epsilon)
            gaps, n_active, n_taken = ops.to_host(_news(ops, choice, taken))
            places = choice.places
            self.steps[ids] += n_taken.astype(np.int64)
            self.work += int(n_taken.max()) * (_STEP_MEMBERS + n_problems * size)
            is_open = (gaps > tols) & (gaps < np.inf) & (self.steps[ids] < self.caps[ids])
            if not len(unsolved := np.flatnonzero(is_open)):
                return duals, gaps
            n_kept, n_steps = max(int(n_active[unsolved].max()), size), int(self.steps.max())
            if part := self.sizes.part(members.shape, unsolved, n_kept, n_steps, n_values):
                duals, taken = self._through_part(ids, members, duals, *part), none_taken
            else:
                duals, taken = self._through_sets(ids, members, duals, places, gaps)
                n_values += n_problems * width * size
                self.progress.advance()

    def _through_sets(
        self, ids: HostArray, members: Array, duals: Duals, places: Array, gaps: HostArray
    ) -> tuple[Duals, Array]:
        ops = self.ops.for_long_work() if self.work > _LONG_WORK else self.ops
        size, width, tols = places.shape[1], members.shape[1], self.tols[ids]
        rows, chosen = members_at(ops, members, duals, places)
        grams = self.gram.matrices(rows)
        # A solved problem is not stubborn.
        start = self.faces.improved(ids, self.steps[ids] * (gaps > tols), grams, chosen)
        stops = tols if size == width else np.maximum(tols, _SET_REDUCTION * gaps)
        limits = move(ops, stops, ops.wide), move(ops, self._budgets(ids, size, width))
        values, taken = optimize_pairs(ops, grams, start, self.epsilon, *limits)
        sums = self.gram.sums(members, rows, values - chosen.values)
        return after_sets(ops, duals, places, values, sums), taken

    def _budgets(self, ids: HostArray, size: int, width: int) -> HostArray:
        """Calls lengthen as a hard problem goes on, but leave turns to Newton steps and Ctrl-C."""
        steps = self.steps[ids]
        wanted = np.minimum(steps // 16, np.maximum(self.faces.due[ids] - steps, 8 * width))
        wanted = np.minimum(np.maximum(wanted, 8 * size), _MOST_STEPS_AT_ONCE)
        return np.minimum(wanted, self.caps[ids] - steps).astype(np.int32)  # type: ignore[no-any-return]

    def _through_part(
        self, ids: HostArray, members: Array, duals: Duals, part: HostArray, width: int
    ) -> Duals:
        ops = self.ops
        inside, outside = active_places(
            ops, duals, move(ops, part, ops.index), self.epsilon, width=width
        )
        rows, start = members_at(ops, members, duals, inside)
        solved, _ = self.optimize(ids[part], rows, start)
        if outside is not None:
            changes, n_changed = changes_at(ops, duals.values, inside, solved.values)
            n_probes = min(ops.coarse(max(int(n_changed), 1)), width)
            others, rest = members_at(ops, members, duals, outside)
            self.gram.focus(others)
            sums = self.gram.sums(others, *nonzero_first(ops, rows, changes, count=n_probes))
            duals = after_part(ops, duals, outside, rest._replace(residuals=rest.residuals - sums))
        self.gram.focus(members)
        return after_part(ops, duals, inside, solved)


@step
def _news(ops: Backend, choice: Choice, taken: Array) -> Array:
    """All that the host needs from a round, for one read."""
    return ops.xp.stack([choice.gaps, choice.n_active, ops.cast(taken, ops.wide)])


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
