"""Naive Bayes for category codes, which are counted and scored as sparse indicators."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from tenalgos.algorithms.naive_bayes.base import Batch
from tenalgos.algorithms.naive_bayes.discrete import (
    DiscreteNB,
    check_table_fits,
    log_shares,
    sums_by_class,
)
from tenalgos.algorithms.naive_bayes.linear import LogLinear
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.cluster.source import rows_of
from tenalgos.core.estimator import Call
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike
from tenalgos.core.survey import survey
from tenalgos.core.transfer import move, to_host
from tenalgos.kernels.classes import code_limits, one_hot
from tenalgos.kernels.posterior import Report


class CategoricalNB(DiscreteNB):
    """Naive Bayes for features coded 0, 1, 2 and so on, with scikit-learn's interface.

    NaN, and a code past the last that training had for its feature, drop out of the product.

    Args:
        min_categories: The fewest categories to allow for, or one such number for each feature.

    The other parameters are those of `MultinomialNB`.

    Attributes:
        category_count_, feature_log_prob_: For each feature, a (classes, categories) array.
        n_categories_: (d,).
        classes_, class_count_, class_log_prior_: (classes,).

    >>> CategoricalNB().fit([[0], [0], [0], [1]], [0, 0, 0, 1]).predict_proba([[2]])
    array([[0.75, 0.25]])
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            backend=backend,
        )
        self.min_categories = min_categories

    def _learn(self, call: Call, batch: Batch) -> None:
        alpha, fewest, receive = self._alpha(), self._fewest(), call.home.receive
        tables = self._count(call, batch)
        if not batch.is_first:
            tables = [_added(*pair) for pair in zip(tables, self._tables, strict=True)]
        self._tables: list[HostArray] = [
            _added(table, np.zeros((len(table), n)))
            for table, n in zip(tables, fewest, strict=True)
        ]
        self.category_count_ = [receive(table.copy()) for table in self._tables]
        self.feature_log_prob_ = [
            receive(log_shares(table + added))
            for table, added in zip(self._tables, alpha, strict=True)
        ]
        self.n_categories_ = receive(np.array([table.shape[1] for table in self._tables]))
        self.class_log_prior_ = receive(self._log_priors())

    def _fewest(self) -> HostArray:
        given, k, d = self.min_categories, len(self._classes), self.n_features_in_
        if np.ndim(given) == 0:
            fewest = np.full(d, 0 if given is None else checks.check_count(given, "min_categories"))
        else:
            fewest = checks.as_parameter(given, "min_categories", (d,), "n_features,")
            if np.any(fewest % 1 != 0) or fewest.min() < 0:
                raise ValueError("min_categories must be whole numbers, 0 or more.")
        check_table_fits(k, int(fewest.sum(dtype=float)), "lower min_categories")
        return fewest.astype(np.int64)

    def _count(self, call: Call, batch: Batch) -> list[HostArray]:
        """For each feature, the batch's weight by class and code, up to the last code with any."""
        k, remedy = len(batch.classes), "number each feature's categories from 0, or use MixedNB"
        rows = rows_of(call.ops, call.X, result_bytes=8 * call.X.shape[1], unchecked=True)
        sizes = _sizes(rows.reduce(_checked_limits, combine=np.maximum))
        check_table_fits(k, int(sizes.sum()), remedy)
        starts = _starts(sizes)
        on_device, shape = move(call.ops, starts), (k, max(int(starts[-1]), 1))

        def of_block(ops: Backend, block: Block, *state: Array) -> HostArray:
            indicators = block._replace(values=one_hot(ops, block, on_device))
            return sums_by_class(ops, indicators, state[0], state[1], shape)

        counts = batch.unit * rows.reduce(of_block, *batch.by_block(rows))
        tables = np.split(counts, starts[1:], axis=1)[:-1]
        return [
            table[:, : np.flatnonzero(table.any(axis=0)).max(initial=-1) + 1] for table in tables
        ]

    def _scores(self, call: Call, report: Report) -> Array:
        def prepare(priors: Array, tables: list[Array]) -> tuple[LogLinear, Array]:
            priors, *tables = (to_host(array).astype(np.float64) for array in (priors, *tables))
            spare = np.zeros((len(priors), 1))  # so that there is a column even with no categories
            model = LogLinear.of(call.ops, priors, np.hstack([*tables, spare]))
            return model, move(call.ops, _starts(np.array([table.shape[1] for table in tables])))

        def of_block(ops: Backend, block: Block) -> Array:
            _sizes(_checked_limits(ops, block))
            return model.scores(
                ops, block._replace(values=one_hot(ops, block, starts)), None, report
            )

        model, starts = self._on_device(call.ops, "class_log_prior_ feature_log_prob_", prepare)
        row_bytes = model.row_bytes(report, call.X.shape[0]) + 8 * call.X.shape[1]
        rows = Rows(call.ops, call.X, result_bytes=row_bytes, once=True, unchecked=True)
        return rows.collect(call.home, of_block)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags


def _checked_limits(ops: Backend, block: Block) -> HostArray:
    limits = ops.to_host(code_limits(ops, block)).astype(np.float64)
    highest, negated, _ = limits
    if negated.any() or highest.max() == np.inf:
        survey(ops, block, non_negative=True)  # which names the cell
    return limits


def _sizes(limits: HostArray) -> HostArray:
    """(d,) how many categories the codes reach to."""
    highest, _, fractions = limits
    if fractions.any():
        warnings.warn(
            f"Column {fractions.argmax()} of X has values that are not whole numbers; they are "
            "rounded down to category codes. MixedNB takes measurements beside categories.",
            DataConversionWarning,
            stacklevel=2,
        )
    return np.floor(highest) + 1  # type: ignore[no-any-return]


def _starts(sizes: HostArray) -> HostArray:
    if sizes.sum() >= 2**31:
        raise ValueError(f"X has {sizes.sum():,.0f} categories in all; the most is 2**31 - 1.")
    return np.cumulative_sum(sizes, include_initial=True).astype(np.int32)


def _added(first: HostArray, second: HostArray) -> HostArray:
    """The sum of two tables, of which one may have fewer columns."""
    narrow, wide = sorted((first, second), key=lambda table: table.shape[1])
    total = wide.copy()
    total[:, : narrow.shape[1]] += narrow
    return total
