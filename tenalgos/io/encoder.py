"""From a table as it was read to what a model takes."""

import operator
import warnings
from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tenalgos.core import checks
from tenalgos.core.backend import HostArray
from tenalgos.core.matrix import Matrix, dense
from tenalgos.core.schema import MISSING, UNSEEN, Column, Kind, Schema, fold
from tenalgos.core.table import positions_of, schema_of
from tenalgos.core.text import listing
from tenalgos.io import scaling, words
from tenalgos.io.matrices import finite_numbers, one_hot, side_by_side, with_known_categories
from tenalgos.io.parts import Parts, parts_of
from tenalgos.io.tallies import Tally

_MOST_DENSE = 32  # features for each column; a wider encoding is mostly zeros


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns a table's columns from training rows, and encodes every later table the same way.

    Later tables are matched by column name, or by position without a header. A category or label
    that differs from a known one only by case, spacing or a final period is that one.
    A memory map is read in slices. A Dask table is read where it is, and encoded lazily.

    Args:
        categories: "onehot" gives a matrix: the numbers, then the categories, then the words.
            "keep" gives a DataFrame for trees and `MixedNB`, and neither scales nor imputes.
        scale: For the numbers: "standard", "minmax" or "none". "auto" is "standard" where some
            columns would drown out others, and else "none". Sparse columns are not shifted.
        impute: Whether a missing cell becomes its column's mean or most frequent category.
            Otherwise it stays NaN, or sets none of its column's features.
        sparse: Whether the matrix is CSR. With "auto", for words, sparse columns and very many
            categories.
        label: The column to predict, by name or position. It is no feature; see `labels`.
        ignore: Columns to leave out: names, positions or a mask, as in the next two.
        categorical_features: Columns to take as categories even if they hold numbers.
        text: Columns to turn into counts of their words.

    Attributes:
        columns_: The names of all the training table's columns.
        schema_: Those that are used, with their kinds and their categories or words.
        label_: The label's column, or None.
        fills_, offsets_, scales_: (numeric columns,). A number becomes (x - offset) / scale.
        modes_: (categorical columns,) the code of the most frequent category.
        scale_, sparse_: What `scale` and `sparse` came to.

    >>> table = pd.DataFrame({"sky": ["sun", "rain", "sun"], "heat": [30, 10, None]})
    >>> TableEncoder(scale="minmax").fit_transform(table).tolist()
    [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0], [0.5, 0.0, 1.0]]
    """

    def __init__(
        self,
        categories: Literal["onehot", "keep"] = "onehot",
        *,
        scale: Literal["auto", "standard", "minmax", "none"] = "auto",
        impute: bool = True,
        sparse: bool | Literal["auto"] = "auto",
        label: str | int | None = None,
        ignore: Any = None,
        categorical_features: Any = None,
        text: Any = None,
    ) -> None:
        self.categories = categories
        self.scale = scale
        self.impute = impute
        self.sparse = sparse
        self.label = label
        self.ignore = ignore
        self.categorical_features = categorical_features
        self.text = text

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns of the table `X`. `y` is not used."""
        self._check_parameters()
        parts, keeps = parts_of(X), self.categories == "keep"
        schema, label = self._describe(parts)
        numeric = Schema((), schema.width) if keeps else schema.only(Kind.NUMERIC)
        listed = [c for c in (*schema.columns, label) if c and c.kind is not Kind.NUMERIC]
        n_rows, extent, tallies = parts.add_up(lambda table: _survey(table, numeric, listed))
        found = dict(zip((column.position for column in listed), tallies, strict=True))
        dtypes = parts.like.dtypes.tolist()
        schema = replace(schema, columns=tuple(_filled(c, found, dtypes) for c in schema.columns))
        if label and label.position in found:  # a class that is only declared cannot be predicted
            label = _filled(label, {label.position: +found[label.position]}, dtypes)
        if not n_rows or not any(c.kind is Kind.NUMERIC or c.categories for c in schema.columns):
            raise ValueError("No column with values is left to learn from; check label and ignore.")
        categorical = schema.of_kind(Kind.CATEGORICAL)
        self.scale_, self.fills_, self.offsets_, self.scales_ = scaling.measure(
            extent,
            "none" if keeps else self.scale,
            len(categorical),
            lambda measure: parts.add_up(lambda table: measure(finite_numbers(numeric, table))),
        )
        counts = ([*(found[c.position][value] for value in c.categories), 0] for c in categorical)
        self.modes_ = np.array(list(map(np.argmax, counts)), np.int64)
        width = sum(len(column.categories) for column in schema.columns)
        is_sparse = extent.is_sparse or width > _MOST_DENSE * len(schema.columns)
        is_sparse |= bool(schema.of_kind(Kind.TEXT))
        self.sparse_ = not keeps and (is_sparse if self.sparse == "auto" else bool(self.sparse))
        self.columns_, self.schema_, self.label_ = parts.like.columns.tolist(), schema, label
        return self

    def transform(self, X: Any) -> Matrix:
        """The features of the table `X`, which need not have the label."""
        return _indexed_like(X, parts_of(X).map(copy(self).features_in).whole())

    def features_in(self, table: pd.DataFrame) -> Matrix:
        """`transform` for one part of a table, which may have no rows."""
        schema = self.schema_in(table)
        if self.categories == "keep":
            return with_known_categories(schema, table)
        numbers = finite_numbers(schema.only(Kind.NUMERIC), table)
        fills = self.fills_ if self.impute else None
        parts = [scaling.apply(numbers, fills, self.offsets_, self.scales_)]
        for column, mode in zip(schema.of_kind(Kind.CATEGORICAL), self.modes_, strict=True):
            parts.append(one_hot(column, table, mode if self.impute else MISSING))
        parts += [words.counts(c, table.iloc[:, c.position]) for c in schema.of_kind(Kind.TEXT)]
        return side_by_side([part for part in parts if part.shape[1]], self.sparse_)

    def labels(self, X: Any) -> pd.Series:
        """The table's label column, spelt as in training. Labels that training lacked are kept.

        Warns:
            UserWarning: Of those labels, since no model can predict them.
        """
        return _indexed_like(X, self.labels_in(parts_of(X)).whole())

    def labels_in(self, parts: Parts) -> Parts:
        """`labels`, in the parts of the table."""
        if (label := self.label_in(parts.like)) is None:
            lack = (
                "The encoder has no label" if self.label_ is None else "The table lacks the label"
            )
            raise ValueError(f"{lack}; pass label= to the encoder, and tables with that column.")
        if label.kind is Kind.NUMERIC:
            return parts.map(lambda table: _quantities(label, table))
        values = parts.column(label.position).kept()
        unseen, n_rows = values.add_up(
            lambda some: (+Tally.of(some[label.codes(some) == UNSEEN]), len(some))
        )
        if unseen:
            warnings.warn(
                f"labels never seen in training cannot be predicted ({unseen.total():,} of "
                f"{n_rows:,} rows): {listing(map(repr, unseen))}",
                stacklevel=3,
            )
        return values.map(lambda some: _classes(label, list(unseen), some))

    def schema_in(self, table: pd.DataFrame) -> Schema:
        """`schema_`, with the columns' positions in `table`."""
        check_is_fitted(self)
        schema = self.schema_
        if table.columns.tolist() == self.columns_:
            return schema
        if self.label_ is not None and table.shape[1] == schema.width - 1:
            schema = schema.without(self.label_.position)
        return schema.within(table)

    def label_in(self, table: pd.DataFrame) -> Column | None:
        """`label_` with its position in `table`, or None if it is not there."""
        check_is_fitted(self)
        if self.label_ is None:
            return None
        try:
            (found,) = Schema((self.label_,), self.schema_.width).within(table).columns
        except ValueError:
            return None
        name = table.columns[found.position]
        is_another = name != found.name and fold(name) == fold(found.name) and name in self.columns_
        return None if is_another else found

    def check_label_is_plain(self, parts: Parts) -> None:
        """Without a header, only the number of columns tells whether the label is among them."""
        last = self.schema_.width - 1
        may_shift = self.label_ is not None and self.label_.position < last
        is_full = parts.like.columns.equals(pd.RangeIndex(last + 1))
        if may_shift and is_full and not parts.add_up(lambda table: table[last].count()):
            raise ValueError(
                "the last column is empty, so the rows may have the label or a trailing "
                "separator; add a header, or delete whichever they have"
            )

    def get_feature_names_out(self, input_features: Any = None) -> HostArray:
        """A column's name for its numbers, and `name=value` for a category or a word."""
        check_is_fitted(self)
        if self.categories == "keep":
            return np.array([str(column.name) for column in self.schema_.columns], object)
        names = [str(column.name) for column in self.schema_.of_kind(Kind.NUMERIC)]
        for kind in (Kind.CATEGORICAL, Kind.TEXT):
            names += [f"{c.name}={v}" for c in self.schema_.of_kind(kind) for v in c.categories]
        return np.array(names, object)

    def _check_parameters(self) -> None:
        checks.check_choice(self.categories, "categories", ["onehot", "keep"])
        checks.check_choice(self.scale, "scale", ["auto", "standard", "minmax", "none"])
        checks.check_flag(self.impute, "impute")
        if self.sparse != "auto":
            checks.check_flag(self.sparse, "sparse")
        if self.categories == "keep" and self.scale in ("standard", "minmax"):
            raise ValueError(f'scale={self.scale!r} needs categories="onehot".')

    def _describe(self, parts: Parts) -> tuple[Schema, Column | None]:
        """The columns to use, and the label's, with no categories yet."""
        table = parts.like
        label, ignored, text = (
            positions_of(table, getattr(self, name), name) for name in ("label", "ignore", "text")
        )
        if len(label) > 1:
            raise ValueError(f"label must be one column, not {self.label!r}.")
        if text and self.categories == "keep":
            raise ValueError('Counts of words need categories="onehot".')
        plain = sorted(set(range(table.shape[1])) - ignored - text | label)
        declared = positions_of(table, self.categorical_features, "categorical_features")
        dtypes = table.dtypes.tolist()
        if objects := [at for at in plain if dtypes[at] == np.object_ and at not in declared]:
            declared |= parts.add_up(lambda part: _holding_text(part, objects), operator.or_)
        columns = {c.position: c for c in schema_of(table, declared or None, plain).columns}
        names = table.columns.tolist()
        columns |= {at: Column(names[at], at, Kind.TEXT) for at in text - ignored - label}
        used = tuple(columns[at] for at in sorted(columns.keys() - label))
        return Schema(used, table.shape[1]), next((columns[at] for at in label), None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _holding_text(table: pd.DataFrame, positions: list[int]) -> set[int]:
    return {c.position for c in schema_of(table, None, positions).of_kind(Kind.CATEGORICAL)}


def _survey(table: pd.DataFrame, numeric: Schema, listed: list[Column]) -> tuple[Any, ...]:
    """What `fit` needs of some rows, as statistics that add up."""
    tally = {Kind.CATEGORICAL: Tally.of, Kind.TEXT: words.tally}
    tallies = tuple(tally[column.kind](table.iloc[:, column.position]) for column in listed)
    return len(table), scaling.Extent.of(finite_numbers(numeric, table)), tallies


def _filled(column: Column, tallies: Mapping[int, Any], dtypes: list[Any]) -> Column:
    """The column with its words, or its categories: in their declared order, or else sorted."""
    if column.kind is Kind.NUMERIC:
        return column
    if column.kind is Kind.TEXT:
        return words.column_of(column.name, column.position, tallies[column.position])
    values = pd.Series(list(tallies[column.position]), dtype=object)
    if dtypes[column.position] == "category":
        return replace(column, categories=tuple(values))
    return column.extended(values)


def _indexed_like(table: Any, result: Any) -> Any:
    """Slices lose their index as they are joined."""
    if isinstance(table, pd.DataFrame) and isinstance(result, pd.DataFrame | pd.Series):
        result.index = table.index
    return result


def _quantities(label: Column, table: pd.DataFrame) -> pd.Series:
    numbers = finite_numbers(Schema((label,), table.shape[1]), table)
    return pd.Series(dense(numbers, numbers.dtype)[:, 0], table.index, name=label.name)


def _classes(label: Column, unseen: list[Hashable], values: pd.Series) -> pd.Series:
    codes = label.codes(values)
    if (are_new := codes == UNSEEN).any():
        places = replace(label, categories=tuple(unseen)).codes(values[are_new])
        codes[are_new] = len(label.categories) + places
    classes = pd.Categorical.from_codes(codes, [*label.categories, *unseen])
    return pd.Series(classes, values.index, name=label.name)
