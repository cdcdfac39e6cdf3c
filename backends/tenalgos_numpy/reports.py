"""The scoring kernels: one pass that scores panels of rows, and reports on them as they come."""

from typing import Any, NamedTuple, get_args

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.memory import Scratch
from tenalgos.kernels.classes import Linear
from tenalgos.kernels.gaussian import Gaussians
from tenalgos.kernels.posterior import Report, is_per_class
from tenalgos_numpy import cells, joint, threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.powers import log
from tenalgos_numpy.simd import convert, load, maximum, panel_zeros, store, store_part, where
from tenalgos_numpy.tile import lanes, new_ids, panel_for, transpose_from

_REPORTS = get_args(Report.__value__)
_JOINT, _BEST, _TOTAL, _POSTERIOR = map(_REPORTS.index, ("joint", "best", "total", "posterior"))


class _Outputs(NamedTuple):
    """One of these has rows, so that all reports share one compiled kernel."""

    best: HostArray  # (n,)
    wide: HostArray  # (n, k) or (n, 1)
    narrow: HostArray


class _Work(NamedTuple):
    panel: HostArray
    ids: HostArray
    scores: HostArray
    odds: HostArray
    seen: HostArray


def gaussian_scores(
    ops: Backend, block: Block, gaussians: Gaussians, *, report: Report, dtype: Any
) -> HostArray:
    scratch = gaussians.scratch or Scratch()
    if (model := scratch.get("model")) is None:
        scratch.keep("model", model := joint.model_of(gaussians), 0)
    result, seen = _scan(block.values, model, report, dtype)
    cells.remember(block, seen)
    return result


def linear_scores(
    ops: Backend, block: Block, linear: Linear, *, report: Report, dtype: Any
) -> HostArray:
    result, seen = _scan(block.values, joint.weighted_of(linear), report, dtype)
    cells.remember(block, seen)
    return result


def summarize(ops: Backend, scores: HostArray, *, report: Report, dtype: Any) -> HostArray:
    scores = np.ascontiguousarray(scores)
    return _scan(scores, joint.Given(frozen(scores[0])), report, dtype)[0]


def _scan(
    values: HostArray, model: Any, report: Report, dtype: Any
) -> tuple[HostArray, list[HostArray]]:
    values, (n_rows, n_features), k = frozen(values), values.shape, len(model.offsets)
    is_best, is_narrow = report == "best", report != "best" and dtype == np.float32
    width = k if is_per_class(report) else 1
    outputs = _Outputs(
        np.empty(n_rows * is_best, np.int64),
        np.empty((n_rows * (not is_best and not is_narrow), width)),
        np.empty((n_rows * is_narrow, width), np.float32),
    )

    def task(some: slice) -> HostArray:
        panel, scores = panel_for(n_features, np.float64), joint.new_scores(model)
        odds = joint.new_scores(model) if report == "log_posterior" else scores
        work = _Work(panel, new_ids(panel), scores, odds, cells.new_seen(values))
        _report(
            values,
            values.reshape(-1),
            model,
            some.start,
            some.stop,
            _REPORTS.index(report),
            work,
            outputs,
        )
        return work.seen

    seen = threads.run(task, threads.ranges(n_rows, joint.work_per_row(model, n_features)))
    result = outputs.best if is_best else outputs.narrow if is_narrow else outputs.wide
    return result if is_per_class(report) else result.reshape(-1), seen


@compiled
def _report(
    values: HostArray,
    flat: HostArray,
    model: Any,
    start: int,
    stop: int,
    report: int,
    work: _Work,
    outputs: _Outputs,
) -> None:
    k, n_features, scores = len(model.offsets), values.shape[1], work.scores
    for first in range(start, stop, lanes(scores)):
        end = min(first + lanes(scores), stop)
        transpose_from(work.panel, values, work.ids, first, stop)
        cells.look_over(flat[first * n_features : end * n_features], work.seen)
        joint.score_panel(model, work.panel, scores)
        if report == _BEST:
            store_part(outputs.best[:stop], first, convert(_best_of(scores, k), np.int32))
            continue
        if report != _JOINT:
            _normalize(scores, k, work.odds, report)
        if len(outputs.wide):
            _write(scores, outputs.wide[first:end])
        else:
            _write(scores, outputs.narrow[first:end])


@inline
def _best_of(scores: HostArray, k: int) -> Any:
    best = panel_zeros(scores)
    highest = load(scores, (0, 0), best)
    for j in range(1, k):
        score = load(scores, (j, 0), best)
        best, highest = where(score > highest, j, best), maximum(score, highest)
    return best


@inline
def _normalize(scores: HostArray, k: int, odds: HostArray, report: int) -> None:
    """Replace the scores by the report; a total goes in the first row."""
    highest = joint.highest_of(scores, k)
    total = joint.odds_of(scores, k, highest, odds)
    if report == _POSTERIOR:
        share = 1 / total
        for j in range(k):
            store(scores, (j, 0), load(odds, (j, 0), total) * share)
        return
    log_total = log(total)
    if report == _TOTAL:
        store(scores, (0, 0), highest + log_total)
        return
    for j in range(k):
        store(scores, (j, 0), load(scores, (j, 0), total) - highest - log_total)


@inline
def _write(scores: HostArray, rows: HostArray) -> None:
    for lane in range(unsigned(0), unsigned(len(rows))):
        for j in range(unsigned(0), unsigned(rows.shape[1])):
            rows[lane, j] = scores[j, lane]
