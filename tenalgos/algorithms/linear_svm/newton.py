"""Newton's method on ½|w|² + the sum of cost x loss, for k problems at once.

The squared hinge is piecewise quadratic, so a few steps reach its minimum (Keerthi and DeCoste,
2005). The hinge has a corner, which an augmented Lagrangian rounds off (Yan and Li, 2020): minimise
the rounded loss, move each row's anchor to its force, stiffen, and repeat.

Cost x force is always a feasible point of the dual, with the gap ½|gradient|² + excess. That gap
bounds how far the objective is above its minimum, and is what stops the fit.
"""

from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.linear_svm.direction import Directions
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.progress import Progress
from tenalgos.core.source import PerBlock, RowSource
from tenalgos.core.transfer import move
from tenalgos.kernels.margins import (
    Examples,
    Hinge,
    Margins,
    Totals,
    forces_at,
    hinge_margins,
    hinge_slopes,
)
from tenalgos.kernels.primitives import dots

_RIPE = 0.3  # anchors move once the gradient's part of the gap is at most this times the excess
# Stiffness makes directions harder to find, so it grows only if a move fails to halve the excess.
_FIRST_STIFFNESS, _STIFFENING, _MOST_STIFFNESS = 0.25, 2.0, 1e6
# At first a direction may leave this share of the gradient's length, since the anchors soon move.
# An ill-conditioned problem would crawl with more such directions, or put off factoring for them.
_ROUGH, _ROUGH_STEPS = 0.3, 12
_SUFFICIENT = 0.01  # of the fall that the slope promises
_FLAT, _MOST_TRIALS = 0.1, 30  # a line search ends at this share of the first slope
_MOST_IDLE_STEPS = 10  # in a row, that gain no more than rounding could


class Training(NamedTuple):
    rows: RowSource
    n_cells: int  # that are stored
    labels: PerBlock
    weights: PerBlock | None
    constant: float  # the last feature of every row
    is_squared: bool


class Solution(NamedTuple):
    model: Array  # (k, d + 1)
    gaps: HostArray  # (k,) as shares of the objective
    n_iter: int


class Point(NamedTuple):
    """A model and what a pass found there. The (k,) figures are on the host."""

    model: Array
    gradient: Array
    margins: PerBlock
    value: HostArray
    steepness: HostArray  # ½|gradient|²
    excess: HostArray

    @property
    def gap(self) -> HostArray:
        return self.steepness + self.excess


class Losses:
    """The k losses as they stand. A problem that is finished costs nothing, and is skipped."""

    def __init__(self, data: Training, classes: HostArray, costs: HostArray) -> None:
        ops, k, is_squared = data.rows.ops, len(classes), data.is_squared
        self._data, self._ops, self._costs = data, ops, costs
        self._stiffness = np.full(k, 2.0 if data.is_squared else _FIRST_STIFFNESS)
        self._excess, self.is_open = np.zeros(k), np.ones(k, bool)
        self._flags = move(ops, self.is_open[:, None])
        self._hinge = Hinge(
            move(ops, classes, ops.xp.int32), *map(self.put, (costs, self._stiffness))
        )

        def start(ops: Backend, block: Block, labels: Array, weights: Array | None) -> Examples:
            anchors = None if is_squared else ops.full((k, labels.shape[0]), 0, ops.wide)
            return Examples(labels, weights, anchors)

        self._examples = data.rows.map(start, data.labels, data.weights)

    def put(self, figures: HostArray) -> Array:
        return move(self._ops, figures, self._ops.wide)

    def at(self, model: Array, known: PerBlock | None = None) -> Point:
        """`known` are the margins of the same model under other anchors."""
        hinge, constant = self._hinge, self._data.constant

        def of_block(
            ops: Backend, block: Block, examples: Examples, before: Margins | None
        ) -> tuple[Margins, Totals]:
            examples = examples._replace(slacks=before and before.slacks)
            found = hinge_margins(ops, block, examples, hinge, model, constant)
            return found, found.totals

        margins, totals = self._data.rows.map_and_add(of_block, self._examples, known)
        gradient, figures = _regularized(self._ops, model, totals, self._flags)
        return Point(model, gradient, margins, *_three(self._ops, figures))

    def slopes(self, before: Point, after: Point, shares: HostArray) -> HostArray:
        """(2, k) derivatives of the loss, at the given shares of the way between two points."""
        hinge, on_device = self._hinge, self.put(shares)

        def of_block(ops: Backend, block: Block, examples: Examples, *ends: Margins) -> Array:
            return hinge_slopes(
                ops, block, examples, hinge, ends[0].slacks, ends[1].slacks, on_device
            )

        found = self._data.rows.reduce(of_block, self._examples, before.margins, after.margins)
        return self._ops.to_host(found)

    def keep(self, which: HostArray, point: Point) -> Point:
        """Finish all but some problems."""
        self.is_open, self._flags = which, move(self._ops, which[:, None])
        self._hinge = self._hinge._replace(costs=self.put(self._costs * self.is_open[:, None]))
        return point._replace(gradient=self._ops.xp.where(self._flags, point.gradient, 0.0))

    def tighten(self, which: HostArray, point: Point) -> Point:
        """Bring the rounded hinges of some problems closer to the true one."""
        stiffness, flags = self._hinge.stiffness, move(self._ops, which)

        def of_block(ops: Backend, block: Block, each: Examples, found: Margins) -> Examples:
            return each._replace(anchors=_moved(ops, each.anchors, stiffness, found.slacks, flags))

        self._examples = self._data.rows.map(of_block, self._examples, point.margins)
        stiffer = np.minimum(_STIFFENING * self._stiffness, _MOST_STIFFNESS)
        is_slow = which & (point.excess > self._excess / 2)
        self._excess = np.where(which, point.excess, self._excess)
        self._stiffness = np.where(is_slow, stiffer, self._stiffness)
        self._hinge = self._hinge._replace(stiffness=self.put(self._stiffness))
        return self.at(point.model, point.margins)


def minimize(
    data: Training,
    classes: HostArray,
    costs: HostArray,
    tol: float,
    max_iter: int,
    progress: Progress,
) -> Solution:
    """Fit each of k classes against the rest, with the (k, 2) costs of `Hinge`."""
    ops, k = data.rows.ops, len(classes)
    losses = Losses(data, classes, costs)
    directions = Directions(data.rows, data.n_cells, k, data.constant)
    point = losses.at(ops.full((k, data.rows.n_features + 1), 0, ops.wide))
    gaps, idle_steps = np.full(k, np.inf), np.zeros(k, int)
    rounding = 64 * float(ops.xp.finfo(ops.wide).eps)
    for n_iter in range(max_iter + 1):
        gaps = np.where(losses.is_open, point.gap / np.maximum(point.value, 0), gaps)
        goes_on = (gaps > tol) & (idle_steps < _MOST_IDLE_STEPS)
        if (n_left := np.count_nonzero(goes_on)) == 0 or n_iter == max_iter:
            break
        if n_left < np.count_nonzero(losses.is_open):
            point = losses.keep(goes_on, point)
        enough = tol * point.value
        if not data.is_squared:
            if (ripe := goes_on & (point.steepness <= _RIPE * point.excess)).any():
                point, idle_steps = losses.tighten(ripe, point), np.where(ripe, 0, idle_steps)
            enough = _RIPE / 10 * np.maximum(enough, point.excess)
            if n_iter < _ROUGH_STEPS and not directions.may_factor:
                enough = np.maximum(enough, _ROUGH**2 * 2 * point.steepness)
        direction = directions.find(point.margins, point.gradient, enough)
        before, point = point, _descend(ops, losses, point, direction, rounding)
        has_gained = before.value - point.value > rounding * abs(before.value)
        idle_steps = np.where(has_gained & goes_on, 0, idle_steps + 1)
        progress.advance()
    return Solution(point.model, gaps, n_iter)


def _descend(
    ops: Backend, losses: Losses, point: Point, direction: Array, rounding: float
) -> Point:
    """The whole step where that pays, which takes one pass; else the best part of it."""
    model, figures = _whole_step(ops, point.model, point.gradient, direction)
    whole, (slope, outward, length) = losses.at(model), _three(ops, figures)
    allowed = point.value + _SUFFICIENT * slope + rounding * abs(point.value)
    searches = losses.is_open & (whole.value > allowed)
    if not searches.any():
        return whole
    # The slope rises piecewise linearly. Find its zero by Newton's method, within a bracket.
    low, high = np.zeros(len(slope)), np.ones(len(slope))
    shares = np.where(searches, slope / (2 * (slope + point.value - whole.value)), 1)
    for _ in range(_MOST_TRIALS):
        first, second = losses.slopes(point, whole, shares)
        first, second = first + outward + shares * length, second + length
        searches &= abs(first) > _FLAT * -slope
        if not searches.any():
            break
        low, high = np.where(first < 0, shares, low), np.where(first < 0, high, shares)
        guess = shares - first / second
        guess = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
        shares = np.where(searches, guess, shares)
    return losses.at(_part_step(ops, point.model, losses.put(shares), direction))


def _three(ops: Backend, figures: Array) -> tuple[HostArray, HostArray, HostArray]:
    """Three (k,) figures, which are joined so that one read fetches them."""
    host = ops.to_host(figures).reshape(3, -1)
    return host[0], host[1], host[2]


@step
def _regularized(ops: Backend, model: Array, totals: Totals, is_open: Array) -> tuple[Array, Array]:
    """The gradient, which is 0 for a finished problem, and the figures of a `Point`."""
    xp = ops.xp
    gradient = xp.where(is_open, model - totals.pull, 0.0)
    value = dots(ops, model, model) / 2 + totals.loss
    return gradient, xp.concat([value, dots(ops, gradient, gradient) / 2, totals.excess])


@step
def _whole_step(
    ops: Backend, model: Array, gradient: Array, direction: Array
) -> tuple[Array, Array]:
    products = [dots(ops, direction, other) for other in (gradient, model, direction)]
    return model + direction, ops.xp.concat(products)


@step
def _part_step(ops: Backend, model: Array, shares: Array, direction: Array) -> Array:
    return model + shares[:, None] * direction


@step
def _moved(ops: Backend, anchors: Array, stiffness: Array, slacks: Array, which: Array) -> Array:
    return ops.xp.where(which[:, None], forces_at(ops, anchors, stiffness, slacks), anchors)
