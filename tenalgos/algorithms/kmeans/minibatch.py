"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

Each centre is the running mean of the rows that were nearest to it when they came.
"""

from typing import NamedTuple, Self

import numpy as np

from tenalgos.algorithms.kmeans.lloyd import Clustering, assign, clustering_of
from tenalgos.core.backend import Array, Backend, leafwise, step
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.core.transfer import move, to_host
from tenalgos.kernels.clusters import Totals, mean_offsets


class Past(NamedTuple):
    """The rows that each centre has had."""

    weights: Array  # (k,)
    # (k, d) their mean, less the centre. That is what scaling to unit length cut off, or rounding:
    # late steps are smaller than float32 can add.
    offsets: Array

    @classmethod
    def none(cls, k: int, d: int) -> Self:
        return cls(np.zeros(k), np.zeros((k, d)))


@step
def past_of(ops: Backend, totals: Totals, unit: float) -> Past:
    return Past(unit * totals.weight, mean_offsets(ops, totals))


def absorb(
    rows: MatrixSource, weights: PerBlock | None, unit: float, centers: Array, past: Past
) -> tuple[Clustering, Past]:
    """Move the centres by one batch, whose weights are in `unit`s, and assign it to them again."""
    ops, before = rows.ops, assign(rows, weights, centers)
    both = past_of(ops, before.totals, unit), past, before.centers
    batch, past, origins = leafwise(lambda array: to_host(array).astype(np.float64), both)
    in_all = past.weights + batch.weights
    shares = batch.weights / np.where(in_all > 0, in_all, np.inf)
    targets = means = origins + (past.offsets + shares[:, None] * (batch.offsets - past.offsets))
    if rows.unit_length:  # opposite rows leave no mean direction
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        targets = np.where(lengths > 0, means / lengths, origins)
    moved = move(ops, targets, centers.dtype)
    if not np.isfinite(in_all).all() or not np.isfinite(ops.to_host(moved)).all():
        raise ValueError("The centres or their weights overflow; rescale X or sample_weight.")
    after, inertia = assign(rows, weights, moved), float(ops.xp.sum(before.totals.inertia))
    found = clustering_of(ops, moved, after, [inertia], n_iter=1, converged=False)
    return found, Past(in_all, means - ops.to_host(after.centers))
