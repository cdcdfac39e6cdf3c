"""Newton steps on the free members of a working set, for problems on which pair steps crawl.

With unscaled features or a large C, the dual is nearly flat along directions that move many members
at once, and pair steps zigzag along them by the million. An active-set method follows them whole.
Its shapes change at every step and its matrices are small, so it runs on the host.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import move
from tenalgos.kernels.gaussian import precision_factors
from tenalgos.kernels.smo import Duals, is_free

_STUBBORN_STEPS, _FEWEST_STEPS = 8, 1000  # for each member, and in all, before Newton steps join
_STEPS_TO_FACTOR = 8
_SPARE_ULPS = 8


class Faces:
    """Gives stubborn problems Newton steps, for about as long as their pair steps have taken."""

    def __init__(self, ops: Backend, n_members: int, tols: HostArray, epsilon: float) -> None:
        self._ops, self._tols, self._epsilon = ops, tols, epsilon
        self._host = replace(backend_holding(tols), kernels=ops.kernels)
        self._spent = np.full(len(tols), max(_STUBBORN_STEPS * n_members, _FEWEST_STEPS))
        self.due = self._spent.copy()  # the pair steps after which each has its next turn

    def improved(self, ids: HostArray, steps: HostArray, grams: Array, duals: Duals) -> Duals:
        """The working sets of the problems with the given numbers and counts of pair steps."""
        stubborn = np.flatnonzero(steps > self._spent[ids])
        if not len(stubborn):
            return duals
        ops, sets = self._ops, Duals(*(np.array(self._ops.to_host(field)) for field in duals))
        are_free = is_free(sets)
        n_free, size = are_free[stubborn].sum(axis=1), grams.shape[1]
        most = self._spent[ids[stubborn]] + n_free * _price(n_free, size)
        self.due[ids[stubborn]] = most
        for p in stubborn[(n_free > 2) & (most < steps[stubborn])].tolist():
            free = np.flatnonzero(are_free[p])
            rows, face = ops.to_host(grams[p, ...])[free], Duals(*(each[p, free] for each in sets))
            with self._host.scope():
                values = _climb(self._host, rows[:, free], face, self._epsilon, self._tols[ids[p]])
            sets.values[p, free] = values
            sets.residuals[p] -= _times(rows.T, sets.values[p, free] - face.values)
            n_held = np.count_nonzero(~is_free(face._replace(values=values)))
            self._spent[ids[p]] += (n_held + _STEPS_TO_FACTOR) * _price(len(free), size)
        return Duals(move(ops, sets.values), move(ops, sets.residuals), *duals[2:])


def _price(n_free: Any, size: int) -> Any:
    """Roughly how many pair steps in a set of `size` take as long as one step of `_climb`."""
    return (5000 + n_free**2) // (size + 128)


def _climb(ops: Backend, gram: HostArray, face: Duals, epsilon: float, tol: float) -> HostArray:
    """Better values for one problem's free members. Each that meets a bound or zero stays there."""
    rounding = _SPARE_ULPS * np.finfo(gram.dtype).eps * np.abs(gram).max()
    values: HostArray = face.values.astype(np.float64)
    gram = gram.astype(np.float64)
    reach = tol / rounding  # with larger values, rounding would decide the residuals
    if np.abs(values).max() >= reach:
        return values
    floors = np.where(values > 0, 0, np.maximum(face.lower, -reach))
    ceilings = np.where(values < 0, 0, np.minimum(face.upper, reach))
    slopes, moves = face.residuals - epsilon * np.sign(values), np.ones(len(values), bool)
    # Without curvature, the ridge alone limits a step, and so it runs to a bound.
    ridge = len(gram) * rounding * np.eye(len(gram))
    factor = precision_factors(ops, (gram + ridge)[None])[0]
    factor = _holding(factor, factor.sum(axis=0))
    while np.count_nonzero(moves) > 1:
        direction = _times(factor, _times(factor.T, slopes - slopes[moves].mean()))
        direction = np.where(moves, direction - direction[moves].mean(), 0)
        rise, bend = direction @ slopes, _times(gram, direction)
        if not rise > 0:  # at the top, or the kernel is indefinite and has no factor
            break
        ends = np.where(direction > 0, ceilings, floors)
        rooms = np.where(direction == 0, np.inf, (ends - values) / direction)
        first, curvature = rooms.argmin(), direction @ bend
        if rise < curvature * rooms[first]:
            values = np.clip(values + rise / curvature * direction, floors, ceilings)
            break
        values = np.clip(values + rooms[first] * direction, floors, ceilings)
        values[first], moves[first] = ends[first], False
        slopes, factor = slopes - rooms[first] * bend, _holding(factor, factor[first])
    return values


def _holding(factor: HostArray, row: HostArray) -> HostArray:
    """The inverse Hessian's factor for steps that keep c·values, given `row` = c @ factor."""
    return factor - np.outer(_times(factor, row), row / (row @ row))  # type: ignore[no-any-return]


def _times(matrix: HostArray, vector: HostArray) -> HostArray:
    """BLAS would round by its thread count."""
    return np.einsum("ij,j", matrix, vector)  # type: ignore[no-any-return]
