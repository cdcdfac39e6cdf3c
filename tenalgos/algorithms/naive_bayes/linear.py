"""Scores that are a row's counts times log-probabilities, some of which may be log 0."""

from typing import NamedTuple, Self

import numpy as np

from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block, Entries
from tenalgos.core.transfer import move
from tenalgos.kernels.classes import Linear, joint_scores, linear_scores
from tenalgos.kernels.posterior import Report, summarize


class LogLinear(NamedTuple):
    """A model on a device.

    0 x log 0 must be 0. So where a probability is 0, each `Linear` has 2k columns: the scores
    without those events, and then how many of them the row has.
    """

    k: int
    counted: Linear
    missing: Linear | None  # what each missing cell adds, once it has been counted as 0

    @classmethod
    def of(
        cls, ops: Backend, log_priors: HostArray, each: HostArray, absent: HostArray | None = None
    ) -> Self:
        """From (k, d) log-probabilities of each count and, if counts are 0 or 1, of each 0."""
        has_zeros = any(
            logs is not None and logs.min(initial=0) == -np.inf for logs in (each, absent)
        )

        def columns(logs: HostArray) -> HostArray:
            never = logs == -np.inf if has_zeros else None
            return logs.T if never is None else np.concatenate([np.where(never, 0, logs), never]).T

        def linear(coefficients: HostArray, offsets: HostArray) -> Linear:
            return Linear(move(ops, coefficients, ops.wide), move(ops, offsets, ops.wide))

        k = len(log_priors)
        offsets = np.pad(log_priors, (0, k)) if has_zeros else log_priors
        if absent is None:
            return cls(k, linear(columns(each), offsets), None)
        of_zeros = columns(absent)
        counted = linear(columns(each) - of_zeros, offsets + of_zeros.sum(axis=0))
        return cls(k, counted, linear(-of_zeros, np.zeros_like(offsets)))

    @property
    def width(self) -> int:
        return int(self.counted.offsets.shape[0])

    def row_bytes(self, report: Report, n_rows: int) -> int:
        """Of a row's scores. A report that cannot fit is refused."""
        return max(bytes_per_row(report, n_rows, self.k), 8 * self.width)

    def scores(self, ops: Backend, counts: Block, missing: Block | None, report: Report) -> Array:
        """The report on a block of counts, given one that flags the cells which were missing."""
        adjusts = missing is not None and self.missing is not None
        if self.width == self.k and not adjusts and not isinstance(counts.values, Entries):
            return linear_scores(ops, counts, self.counted, report=report, dtype=ops.wide)
        joint = joint_scores(ops, counts, self.counted)
        if missing is not None and self.missing is not None:
            joint = joint + joint_scores(ops, missing, self.missing)
        if self.width > self.k:
            joint = _rule_out(ops, joint, relative=report != "joint")
        return summarize(ops, joint, report=report, dtype=ops.wide)


@step
def _rule_out(ops: Backend, both: Array, *, relative: bool) -> Array:
    """-inf for a class under which the row is impossible.

    If `relative`, a row that is impossible under all is left to those under which it is least so.
    """
    xp, k = ops.xp, both.shape[1] // 2
    scores = both[:, :k]
    faults = xp.where(scores > -xp.inf, both[:, k:], xp.inf)
    allowed = xp.min(faults, axis=1, keepdims=True) if relative else 0.0
    return xp.where(faults > allowed, -xp.inf, scores)
