"""Naive Bayes for a table of numeric and categorical columns."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tenalgos.algorithms.naive_bayes.base import Batch, NaiveBayes
from tenalgos.algorithms.naive_bayes.binning import entropy_cuts
from tenalgos.algorithms.naive_bayes.categorical import CategoricalNB
from tenalgos.algorithms.naive_bayes.gaussian import GaussianNB
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.cluster.matrix import viewed
from tenalgos.core.cluster.partitions import from_parts
from tenalgos.core.estimator import Call
from tenalgos.core.matrix import Matrix
from tenalgos.core.memory import within_limit
from tenalgos.core.rows import Rows
from tenalgos.core.schema import Column, Kind, Schema, in_native_order
from tenalgos.core.selection import BackendLike
from tenalgos.core.table import as_table, common_schema, numbers_in, schema_of
from tenalgos.core.transfer import Home, to_host
from tenalgos.kernels.posterior import Report, summarize

_CHUNK_BYTES = 2**25  # of the codes and scores of the rows that are predicted together


class MixedNB(NaiveBayes):
    """Naive Bayes on a DataFrame as it is. Missing cells and unseen categories drop out.

    Columns of text, flags or pandas categories are categorical, and the rest numeric.

    Args:
        n_bins: None to model numeric columns as Gaussian. Or else the most bins into which to cut
            each, where the label's entropy says; the bins are then categories.
        alpha: What to add to the count of every category.
        var_smoothing: The share of each Gaussian column's variance to add to its classes'.
        priors: The probability of each class. By default, its share of the rows.
        categorical_features: More columns to take as categorical: names, positions or a mask.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        categories_: For each categorical column's name, its values in the order of their codes.
        bin_edges_: For each binned column's name, its thresholds.
        gaussian_, categorical_: The `GaussianNB` of the Gaussian columns and the `CategoricalNB`
            of the others, in the table's order; None where there are no such columns.
        classes_, class_count_, class_prior_: (classes,).

    >>> table = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "heat": [30, 28, 12, None]})
    >>> MixedNB().fit(table, ["out", "out", "in", "in"]).predict(table[:1]).tolist()
    ['out']
    """

    def __init__(
        self,
        n_bins: int | None = None,
        *,
        alpha: float = 1.0,
        var_smoothing: float = 1e-9,
        priors: Any = None,
        categorical_features: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.n_bins = n_bins
        self.alpha = alpha
        self.var_smoothing = var_smoothing
        self.priors = priors
        self.categorical_features = categorical_features
        self.backend = backend

    def _as_matrix(self, X: Any) -> pd.DataFrame:
        return as_table(X)

    def _learn(self, call: Call, batch: Batch) -> None:
        checks.check_amount(self.alpha, "alpha")
        checks.check_amount(self.var_smoothing, "var_smoothing")
        k, priors = len(batch.classes), self._priors(self.priors)
        self.class_prior_ = call.home.receive(priors)
        self._describe_columns(call.X, batch)

        numbers, codes = self._coding.encode(call.X)
        # The priors must enter the product once, so they go to one part.
        gaussian = {"priors": priors if codes is None else np.full(k, 1 / k)}
        gaussian_options = gaussian | {"var_smoothing": self.var_smoothing}
        categorical_options = {"class_prior": priors, "alpha": self.alpha}

        def updated(part: Any, matrix: Matrix | None, options: dict[str, Any]) -> Any:
            if matrix is None:
                return None
            part = copy.copy(part).set_params(backend=self.backend, **options)
            part._absorb(call._replace(X=matrix, home=Home.of(None)), batch)
            return part

        parts = (
            (GaussianNB(), CategoricalNB())
            if batch.is_first
            else (self.gaussian_, self.categorical_)
        )
        self.gaussian_: GaussianNB | None = updated(parts[0], numbers, gaussian_options)
        self.categorical_: CategoricalNB | None = updated(parts[1], codes, categorical_options)

    def _describe_columns(self, table: Matrix, batch: Batch) -> None:
        """The first batch fixes the kinds and the bins; any batch may bring new categories."""
        if batch.is_first:
            declared = self.categorical_features
            self._schema: Schema = common_schema(
                from_parts(lambda f: schema_of(f, declared), table)
            )
            self._edges: dict[int, HostArray] = {}
        if batch.is_first and self.n_bins is not None:
            n_bins = checks.check_count(self.n_bins, "n_bins", least=2)

            def counted(function: Callable[[Any], HostArray], rows: Any) -> HostArray:
                parts = from_parts(lambda part, w: function(part)[_counted(w)], rows, batch.weights)
                return np.concatenate(parts)

            codes = counted(to_host, batch.codes)
            weights = (
                None if batch.weights is None else batch.unit * counted(to_host, batch.weights)
            )
            for column in self._schema.of_kind(Kind.NUMERIC):
                values = counted(partial(numbers_in, column=column), table).astype(np.float64)
                self._edges[column.position] = entropy_cuts(values, codes, weights, n_bins)
        columns = self._schema.of_kind(Kind.CATEGORICAL)

        def distinct(frame: pd.DataFrame, weights: HostArray | None) -> list[pd.Series]:
            each = (frame.iloc[_counted(weights), column.position] for column in columns)
            return [in_native_order(values).drop_duplicates() for values in each]

        found = zip(columns, *from_parts(distinct, table, batch.weights), strict=True)
        extended = {column.position: column.extended(pd.concat(parts)) for column, *parts in found}
        self._schema = replace(
            self._schema, columns=tuple(extended.get(c.position, c) for c in self._schema.columns)
        )
        self._show_columns()

    @property
    def _coding(self) -> "_Coding":
        return _Coding(self._schema, self._edges)

    def _show_columns(self) -> None:
        self.categories_ = {
            c.name: list(c.categories) for c in self._schema.of_kind(Kind.CATEGORICAL)
        }
        self.bin_edges_ = {self._schema.columns[at].name: cuts for at, cuts in self._edges.items()}

    def _scores(self, call: Call, report: Report) -> Array:
        (n_rows, n_features), k = call.X.shape, len(self._classes)
        bytes_per_row(report, n_rows, k)
        together = max(within_limit(_CHUNK_BYTES, share=0.1) // (8 * (n_features + k)), 1)

        def of_block(ops: Backend, block: Block) -> Array:
            return summarize(ops, block.values, report=report, dtype=ops.wide)

        def chunks() -> Iterator[Array]:
            for start in range(0, n_rows, together):
                joint = self._joint(call, start, start + together, relative=report != "joint")
                yield Rows(call.ops, joint, once=True, unchecked=True).collect(call.home, of_block)

        return call.home.assemble(chunks(), n_rows)

    def _joint(self, call: Call, start: int, stop: int, relative: bool) -> HostArray:
        """Scores of a range of rows. If `relative`, some class of each row is possible."""
        numbers, codes = self._coding.encode(call.X.iloc[start:stop], start)
        on_host, joint = call._replace(home=Home.of(None)), []
        if self.gaussian_ is not None:
            joint.append(self.gaussian_._scores(on_host._replace(X=numbers), "joint"))
        if self.categorical_ is not None:
            report: Report = "log_posterior" if relative and self.alpha == 0 else "joint"
            joint.append(self.categorical_._scores(on_host._replace(X=codes), report))
        uniform_prior = math.log(len(self._classes))
        return joint[0] if len(joint) == 1 else joint[0] + joint[1] + uniform_prior  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


class _Coding(NamedTuple):
    schema: Schema
    edges: dict[int, HostArray]  # of the binned columns, by position

    def encode(self, table: Matrix, first_row: int = 0) -> tuple[Matrix | None, ...]:
        """The Gaussian columns and the coded ones, each as a matrix with NaN for what drops out."""
        gaussian = [c for c in self.schema.of_kind(Kind.NUMERIC) if c.position not in self.edges]
        positions = {column.position for column in gaussian}
        coded = [column for column in self.schema.columns if column.position not in positions]
        most = max((len(column.categories) for column in coded), default=0)

        def matrix(columns: list[Column], dtype: Any, frame: pd.DataFrame, start: int) -> HostArray:
            cells = [self._cells(frame, column, first_row + start) for column in columns]
            return np.stack(cells, 1, dtype=dtype)

        return tuple(
            viewed(partial(matrix, columns, dtype), table) if columns else None
            for columns, dtype in (
                (gaussian, None),
                (coded, np.float32 if most <= 2**24 else float),
            )
        )

    def _cells(self, frame: pd.DataFrame, column: Column, first_row: int) -> HostArray:
        if column.kind is Kind.CATEGORICAL:
            found = column.codes(frame.iloc[:, column.position])
            return np.where(found < 0, np.nan, found)
        values = numbers_in(frame, column, first_row)
        if (edges := self.edges.get(column.position)) is None:
            return values
        return np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))


def _counted(weights: HostArray | None) -> Any:
    return slice(None) if weights is None or weights.all() else weights > 0
