"""The power method for PageRank (Page, Brin, Motwani and Winograd, 1999), for b surfers at once.

A step shrinks the L1 error by the damping d at least. So after a step that moved the scores by r
in L1, their error is at most r d / (1 - d), wherever that step began. This leaves us free to begin
at an extrapolation of the last few steps.
"""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.pagerank.links import Links
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.progress import Progress
from tenalgos.core.transfer import move
from tenalgos.kernels.edges import restart_step
from tenalgos.kernels.extrapolation import change_products, mix_iterates
from tenalgos.kernels.primitives import dots

_CYCLE = 8  # steps between extrapolations
_ROWS, _COLUMNS = np.tril_indices(_CYCLE)
_COST = 3  # of one, and of the step that must follow it, in steps
_ROUNDINGS = 4  # of each score in a step, apart from its sum
_PATIENCE = 2 * _CYCLE  # steps that gain nothing, after which only rounding is left
_MOST_ITERATIONS = 100_000


class Walk(NamedTuple):
    links: Links
    restart: Array
    damping: float

    def advance(self, scores: Array) -> tuple[Array, Array, Array]:
        followed = self.links.followed(scores)
        return restart_step(self.links.ops, scores, followed, self.restart, self.damping)

    def error_after(self, moved: Array) -> float:
        return (
            self.damping * float(max(self.links.ops.to_host(moved).tolist())) / (1 - self.damping)
        )

    def rounding(self, scores: Array, negligible: float) -> float:
        """What rounding may add to the error: an ulp of a node's score for each of its edges.

        Degrees are counted only if it matters whether one node has all the edges.
        """
        ops = self.links.ops
        ulp = float(ops.xp.finfo(ops.wide).eps) / (1 - self.damping)
        terms = 2 * self.links.n_edges * float(ops.xp.max(scores))
        if terms * ulp > negligible:
            terms = float(ops.xp.max(dots(ops, scores, self.links.degrees[None, :])))
        return (terms + _ROUNDINGS) * ulp


class Outcome(NamedTuple):
    scores: Array  # (b, n)
    errors: HostArray  # a bound in L1, after each step


def automatic_cap(damping: float, tol: float) -> int:
    """Twice the plain steps that the worst graph needs."""
    shrinkage = max(tol * (1 - damping) / 4, 1e-20)
    needed = math.log(min(shrinkage, 1)) / math.log(damping) if damping else 0
    return min(2 * math.ceil(needed) + 2, _MOST_ITERATIONS)


def iterate(walk: Walk, scores: Array, n_iter: int) -> Outcome:
    moves = []
    with Progress("PageRank iterations", n_iter) as progress:
        for _ in range(n_iter):
            scores, _, moved = walk.advance(scores)
            moves.append(moved)
            progress.advance()
    errors = np.array([walk.error_after(moved) for moved in moves])  # so that no step waits
    return Outcome(scores, errors + walk.rounding(scores, errors[-1] / 100))


def converge(walk: Walk, scores: Array, tol: float, max_iter: int) -> Outcome:
    ops, changes, errors = walk.links.ops, list[Array](), list[float]()
    lowest, near = (math.inf, 0), max(tol, float(ops.xp.finfo(ops.wide).eps))
    with Progress("PageRank iterations", None) as progress:
        while True:
            scores, change, moved = walk.advance(scores)
            errors.append(error := walk.error_after(moved))
            lowest = min(lowest, (error, len(errors)))
            is_last = len(errors) in (max_iter, lowest[1] + _PATIENCE)
            if is_last or error <= near:
                rounding = walk.rounding(scores, max(tol - error, tol / 100))
                if is_last or error + rounding <= tol or error <= rounding / 10:
                    return Outcome(_non_negative(ops, scores), np.add(errors, rounding))
            changes.append(change)
            if len(changes) == _CYCLE:
                if error * (error / errors[-2]) ** _COST > tol:
                    scores = _extrapolated(ops, scores, tuple(changes))
                changes = []
            progress.advance()


def _extrapolated(ops: Backend, scores: Array, changes: tuple[Array, ...]) -> Array:
    """The mean of the last scores whose like mean of changes is shortest (Sidi, 2008)."""
    products = ops.to_host(change_products(ops, changes)).astype(np.float64)
    gram = np.empty((len(products), _CYCLE, _CYCLE))
    gram[:, _ROWS, _COLUMNS] = gram[:, _COLUMNS, _ROWS] = products
    lengths = np.sqrt(gram.diagonal(0, 1, 2))[:, :, None]
    inverse_lengths = 1 / np.where(lengths > 0, lengths, np.inf)
    scaled = gram * inverse_lengths * inverse_lengths.mT
    ridge = 100 * float(ops.xp.finfo(ops.wide).eps) * np.eye(_CYCLE)
    shares = (inverse_lengths * np.linalg.solve(scaled + ridge, inverse_lengths))[:, :, 0]
    shares = move(ops, shares / shares.sum(axis=1, keepdims=True), ops.wide)
    return mix_iterates(ops, changes, scores, shares)


@step
def _non_negative(ops: Backend, scores: Array) -> Array:
    """Cutting off what extrapolation overshot lowers the error by more than rescaling adds."""
    scores = ops.xp.maximum(scores, 0.0)
    return scores / ops.xp.sum(scores, axis=1, keepdims=True)
