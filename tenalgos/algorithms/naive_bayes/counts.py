"""Naive Bayes for word counts and for flags (McCallum and Nigam, 1998), dense or sparse."""

from typing import Any

import numpy as np

from tenalgos.algorithms.naive_bayes.base import Batch
from tenalgos.algorithms.naive_bayes.discrete import (
    DiscreteNB,
    check_table_fits,
    log_shares,
    sums_by_class,
)
from tenalgos.algorithms.naive_bayes.linear import LogLinear
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block, cells_of, with_cells
from tenalgos.core.cluster.matrix import sample_of
from tenalgos.core.cluster.source import rows_of, source_of
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix, is_sparse
from tenalgos.core.selection import BackendLike
from tenalgos.core.source import RowSource
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.survey import Survey, survey
from tenalgos.core.transfer import to_host
from tenalgos.kernels.posterior import Report

_ROUNDING = 1e-13  # of a class's weight: what two orders of adding it up may differ by


class _CountingNB(DiscreteNB):
    """Blocks are used first and checked after, since a kernel's pass may serve for the check."""

    feature_log_prob_: Array

    def _as_matrix(self, X: Any) -> Matrix:
        return checks.as_matrix(X, sparse_on_device=True)

    def _rows(self, call: Call, result_bytes: int = 0) -> RowSource:
        if is_sparse(sample_of(call.X)):
            return source_of(call.ops, call.X, SparseRows, result_bytes=result_bytes)
        return rows_of(call.ops, call.X, result_bytes=result_bytes, once=True, unchecked=True)

    def _counts(self, ops: Backend, block: Block) -> Block:
        return block

    def _survey(self, ops: Backend, block: Block) -> Survey:
        return survey(ops, block, non_negative=True)

    def _absent(self, log_probabilities: HostArray) -> HostArray | None:
        """The log-probabilities that a count of 0 has, if any."""
        return None

    def _count(self, call: Call, batch: Batch) -> tuple[HostArray, HostArray | float]:
        """Add the batch to the feature counts. Returns those, and its weight of missing cells."""
        shape = len(batch.classes), call.X.shape[1]
        check_table_fits(*shape, "use fewer features")

        def of_block(ops: Backend, block: Block, *state: Array) -> tuple[HostArray, Any]:
            def sums(block: Block) -> HostArray:
                return sums_by_class(ops, block, state[0], state[1], shape)

            counts = sums(self._counts(ops, block))
            if not self._survey(ops, block).has_missing:
                return counts, 0.0
            known, missing = _split_missing(ops, block)
            return sums(self._counts(ops, known)), sums(missing)

        rows = self._rows(call)
        counts, missing = rows.reduce(of_block, *batch.by_block(rows))
        counts = counts if batch.unit == 1 else batch.unit * counts
        self._feature_counts: HostArray = (
            counts if batch.is_first else self._feature_counts + counts
        )
        self.feature_count_ = call.home.receive(self._feature_counts.copy())
        self.class_log_prior_ = call.home.receive(self._log_priors())
        return self._feature_counts, batch.unit * missing

    def _scores(self, call: Call, report: Report) -> Array:
        def prepare(*attributes: Array) -> LogLinear:
            priors, logs = (to_host(array).astype(np.float64, copy=False) for array in attributes)
            return LogLinear.of(call.ops, priors, logs, self._absent(logs))

        def of_block(ops: Backend, block: Block) -> Array:
            result = model.scores(ops, self._counts(ops, block), None, report)
            if not self._survey(ops, block).has_missing:
                return result
            known, missing = _split_missing(ops, block)
            return model.scores(ops, self._counts(ops, known), missing, report)

        model = self._on_device(call.ops, "class_log_prior_ feature_log_prob_", prepare)
        return self._rows(call, model.row_bytes(report, call.X.shape[0])).collect(
            call.home, of_block
        )


class MultinomialNB(_CountingNB):
    """Naive Bayes for counts, with scikit-learn's interface. NaN is a missing count.

    Args:
        alpha: What to add to every count, or one such number for each feature.
        force_alpha: If false, an `alpha` under 1e-10 is raised to that.
        fit_prior: Whether classes are as probable as they are frequent, or else all equally so.
        class_prior: The probability of each class, which overrides `fit_prior`.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        feature_count_, feature_log_prob_: (classes, d).
        classes_, class_count_, class_log_prior_: (classes,).

    >>> MultinomialNB(alpha=0).fit([[3, 0], [0, 2]], [0, 1]).predict_proba([[1, 0]])
    array([[1., 0.]])
    """

    def _learn(self, call: Call, batch: Batch) -> None:
        alpha = self._alpha()
        self.feature_log_prob_ = call.home.receive(log_shares(self._count(call, batch)[0] + alpha))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class BernoulliNB(_CountingNB):
    """Naive Bayes for features that are present or absent. NaN is neither.

    Args:
        binarize: A feature is present where it exceeds this. With None, X must lie from 0 to 1.

    The other parameters and the attributes are those of `MultinomialNB`.

    >>> BernoulliNB().fit([[1, 0], [0, 1]], ["a", "b"]).predict([[5, 0]]).tolist()
    ['a']
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            backend=backend,
        )
        self.binarize = binarize

    def _rows(self, call: Call, result_bytes: int = 0) -> RowSource:
        if not is_sparse(sample_of(call.X)):
            return super()._rows(call, result_bytes + 4 * call.X.shape[1])  # for the flags
        # A threshold applies to a cell, not to its parts.
        return source_of(call.ops, call.X, SparseRows, result_bytes=result_bytes, whole_cells=True)

    def _counts(self, ops: Backend, block: Block) -> Block:
        if self.binarize is None:
            return block
        threshold = checks.check_amount(self.binarize, "binarize")
        return with_cells(block, _exceeds(ops, cells_of(block), threshold))

    def _survey(self, ops: Backend, block: Block) -> Survey:
        found = survey(ops, block, non_negative=self.binarize is None)
        if self.binarize is None and found.largest > 1:
            raise ValueError(
                f"With binarize=None, X must lie from 0 to 1, but it has {found.largest:g}; "
                "set binarize to a threshold."
            )
        return found

    def _absent(self, log_probabilities: HostArray) -> HostArray:
        return np.log(-np.expm1(log_probabilities))

    def _learn(self, call: Call, batch: Batch) -> None:
        alpha = self._alpha()
        present, missing = self._count(call, batch)
        self._missing: Any = missing if batch.is_first else self._missing + missing
        totals = self._class_counts[:, None]
        absent = totals - self._missing - present
        absent[absent < _ROUNDING * totals] = 0
        present, both = present + alpha, present + absent + 2 * alpha
        self.feature_log_prob_ = call.home.receive(np.log(np.where(both > 0, present / both, 0.5)))


@step
def _exceeds(ops: Backend, cells: Array, threshold: float) -> Array:
    return ops.cast(cells > threshold, ops.xp.float32)


def _split_missing(ops: Backend, block: Block) -> tuple[Block, Block]:
    """The block with 0 for each NaN, and a block that has 1 there and 0 elsewhere."""
    known, missing = _split_cells(ops, cells_of(block))
    return with_cells(block, known), with_cells(block, missing)


@step
def _split_cells(ops: Backend, cells: Array) -> tuple[Array, Array]:
    missing = ops.xp.isnan(cells)
    return ops.xp.where(missing, 0.0, cells), ops.cast(missing, ops.xp.float32)
