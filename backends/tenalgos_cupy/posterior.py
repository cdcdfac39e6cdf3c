"""The ending of every scoring kernel. Scores are held for one batch of rows at a time."""

from collections.abc import Callable

import triton
import triton.language as tl

from tenalgos.core.backend import Array, DType
from tenalgos.kernels.gaussian import vanishing
from tenalgos.kernels.posterior import Report, is_per_class
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, span
from tenalgos_cupy.backend import CupyBackend

_OUTPUTS = "best", "total", "posterior", "log_posterior", "shares"  # of `_normalize`, in order
_TILES_PER_BATCH = 4


@jit
def _load_scores(
    joint: tl.tensor, rows: tl.tensor, first: tl.tensor, k: tl.tensor, PROBES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile of scores, with -inf past the last class; and its classes."""
    columns = first + tl.arange(0, PROBES)[None, :]
    return tl.load(joint + rows[:, None] * k + columns, columns < k, -float("inf")), columns


@jit
def _normalize(
    best: tl.tensor,
    total: tl.tensor,
    posterior: tl.tensor,
    log_posterior: tl.tensor,
    shares: tl.tensor,
    joint: tl.tensor,
    weights: tl.tensor,
    n_rows: tl.tensor,
    k: tl.tensor,
    VANISHING: tl.constexpr,
    ROWS: tl.constexpr,
    PROBES: tl.constexpr,
) -> None:
    """Each program writes its tile of rows in those outputs that are not None."""
    rows, own_rows = span(tl.program_id(0), n_rows, ROWS)
    dtype = joint.dtype.element_ty
    highs = tl.full((ROWS, PROBES), -float("inf"), dtype)
    places = tl.zeros((ROWS, PROBES), tl.int32)
    for first in range(0, k, PROBES):
        scores, columns = _load_scores(joint, rows, first, k, PROBES)
        places = tl.where(scores > highs, columns, places)
        highs = tl.where(scores > highs, scores, highs)
    highest = tl.max(highs, axis=1)[:, None]
    if best is not None:
        tl.store(best + rows, tl.min(tl.where(highs == highest, places, k), axis=1), own_rows)
    else:
        odds = tl.zeros((ROWS, PROBES), dtype)
        for first in range(0, k, PROBES):
            odds += tl.exp(_load_scores(joint, rows, first, k, PROBES)[0] - highest)
        sums = tl.sum(odds, axis=1)[:, None]
        if total is not None:
            tl.store(total + rows[:, None], highest + tl.log(sums), own_rows[:, None])
        for first in range(0, k, PROBES):
            scores, columns = _load_scores(joint, rows, first, k, PROBES)
            cells, own = rows[:, None] * k + columns, own_rows[:, None] & (columns < k)
            if log_posterior is not None:
                tl.store(log_posterior + cells, scores - highest - tl.log(sums), own)
            probabilities = tl.exp(scores - highest) / sums
            if posterior is not None:
                tl.store(posterior + cells, probabilities, own)
            if shares is not None:
                kept = tl.where(probabilities > VANISHING, probabilities, 0.0)
                tl.store(shares + cells, kept * tl.load(weights + rows)[:, None].to(dtype), own)


def _fill(ops: CupyBackend, joint: Array, weights: Array | None, **outputs: Array) -> None:
    count = triton.cdiv(joint.shape[0], tiles.REPORTS["ROWS"])
    arguments = *map(outputs.get, _OUTPUTS), joint, weights, *joint.shape
    ops.launch(
        _normalize, count, *arguments, VANISHING=vanishing(ops, joint.dtype), **tiles.REPORTS
    )


def shares_and_totals(ops: CupyBackend, joint: Array, weights: Array) -> tuple[Array, Array]:
    """(n, k) weights times posteriors, with 0 for those that vanish; and (n,) wide log totals."""
    shares, totals = ops.output(joint.shape, joint.dtype), ops.output(joint.shape[:1], ops.wide)
    _fill(ops, joint, ops.cast(weights, ops.wide), shares=shares, total=totals)
    return shares, totals


def summarize(ops: CupyBackend, joint: Array, *, report: Report, dtype: DType) -> Array:
    if report == "joint":
        return ops.cast(joint, dtype)
    shape = joint.shape if is_per_class(report) else joint.shape[:1]
    result = ops.output(shape, ops.index if report == "best" else dtype)
    _fill(ops, ops.contiguous(joint), None, **{report: result})
    return result


def batch_rows(ops: CupyBackend, row_bytes: int) -> int:
    """How many rows to score at once, if each needs this much temporary memory."""
    return _TILES_PER_BATCH * ops.tile_rows(row_bytes)


def report_in_batches(
    ops: CupyBackend,
    scores_of: Callable[[Array], Array],
    values: Array,
    k: int,
    report: Report,
    dtype: DType,
) -> Array:
    """The report on the (n, k) wide `scores_of` the rows."""

    def of_batch(values: Array) -> Array:
        return summarize(ops, scores_of(values), report=report, dtype=dtype)

    return ops.map_tiles(of_batch, batch_rows(ops, 8 * k), ops.contiguous(values))
