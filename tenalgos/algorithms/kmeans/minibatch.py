"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

Each centre is the running mean of the rows that were nearest to it when they came.
"""

from typing import NamedTuple

import numpy as np

from tenalgos.algorithms.kmeans.lloyd import Clustering, assign, clustering_of
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.core.transfer import move


class Past(NamedTuple):
    weights: HostArray  # (k,) that each centre has had
    # (k, d) what rounding cut off the centres. Late steps are smaller than float32 can add.
    remainders: HostArray | None


def absorb(
    rows: MatrixSource, weights: PerBlock | None, centers: Array, past: Past
) -> tuple[Clustering, Past]:
    """Move the centres by one batch, and assign it to them again."""
    ops, before = rows.ops, assign(rows, weights, centers)
    weight, residual, inertia, origins = (
        ops.to_host(array).astype(np.float64) for array in (*before.totals, before.centers)
    )
    in_all = past.weights + weight
    if past.remainders is not None:
        residual += past.weights[:, None] * past.remainders
    means = origins + residual / np.where(in_all > 0, in_all, np.inf)[:, None]
    if rows.unit_length:  # opposite rows leave no mean direction
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        means = np.where(lengths > 0, means / lengths, origins)
    moved = move(ops, means, centers.dtype)
    found = clustering_of(ops, moved, assign(rows, weights, moved), [inertia.sum()], 1, False)
    return found, Past(in_all, means - ops.to_host(moved))
