"""From each row's joint log-probability with each class, to what a caller asked for.

Mixtures and naive Bayes differ only in how they score; every scoring kernel ends here.
"""

from typing import Literal

from tenalgos.core.backend import Array, Backend, DType, kernel, step

# joint: the (n, k) scores themselves.  best: (n,) the first highest of each row.
# total: (n,) log of the summed probabilities.  posterior, log_posterior: (n, k), normalised.
type Report = Literal["joint", "best", "total", "posterior", "log_posterior"]


def is_per_class(report: Report) -> bool:
    return report not in ("best", "total")


def normalize(ops: Backend, joint: Array) -> tuple[Array, Array]:
    """(n, k) posteriors and (n,) log totals. Scores count from the highest, or all might be 0."""
    xp = ops.xp
    highest = xp.max(joint, axis=1)
    odds = xp.exp(joint - highest[:, None])
    sums = xp.sum(odds, axis=1)
    return odds / sums[:, None], highest + xp.log(sums)


def reported(ops: Backend, joint: Array, report: Report, dtype: DType) -> Array:
    xp = ops.xp
    if report == "best":
        return ops.cast(xp.argmax(joint, axis=1), ops.index)
    if report == "joint":
        return ops.cast(joint, dtype)
    if report == "log_posterior":
        behind = joint - xp.max(joint, axis=1, keepdims=True)
        return ops.cast(behind - normalize(ops, behind)[1][:, None], dtype)
    posterior, total = normalize(ops, joint)
    return ops.cast(posterior if report == "posterior" else total, dtype)


@kernel
@step
def summarize(ops: Backend, joint: Array, *, report: Report, dtype: DType) -> Array:
    """The report on (n, k) wide scores. They may be -inf, but not all of those in one row."""
    rows_per_tile = ops.tile_rows(32 * joint.shape[1])
    return ops.map_tiles(lambda tile: reported(ops, tile, report, dtype), rows_per_tile, joint)
