"""The encoding that each model needs, and what the report says of it."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import get_tags

from tenalgos.cli.dataset import Dataset, naming
from tenalgos.cli.output import Report
from tenalgos.core.matrix import Matrix
from tenalgos.core.schema import UNSEEN, Kind
from tenalgos.core.text import listing
from tenalgos.io.encoder import TableEncoder
from tenalgos.io.matrices import cell_error, first_cell
from tenalgos.io.parts import Parts

_HEADINGS = {Kind.NUMERIC: "Numeric", Kind.CATEGORICAL: "Categorical", Kind.TEXT: "Text"}
_FEW_CELLS, _LEAST_WIDTH = 80_000, 40  # in narrower rows, the cost is that of the rows
_TAKE_TABLES = (
    "AdaBoostClassifier",
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "MixedNB",
)


class Needs(NamedTuple):
    """What a model asks of its features. Models with the same needs can share them."""

    categories: Any
    scale: Any
    impute: bool
    sparse: Any
    counts: bool

    @classmethod
    def of(cls, model: Any, data: Dataset, scale: str) -> Self:
        name, takes = type(model).__name__, get_tags(model).input_tags
        if takes.allow_nan or (scale == "auto" and getattr(model, "metric", None) == "cosine"):
            scale = "none"  # trees and naive Bayes need none, and a shift would change the angles
        is_matrix = data.text or (takes.sparse and data.is_sparse)
        return cls(
            "keep" if name in _TAKE_TABLES and not is_matrix else "onehot",
            scale,
            impute=not takes.allow_nan,
            sparse="auto" if takes.sparse else False,
            counts=takes_counts(model),
        )


def takes_counts(model: Any) -> bool:
    return type(model).__name__ == "MultinomialNB"


def is_small(features: Parts, effort: float) -> bool:
    """Whether the portable kernels are done before the compiled ones are loaded.

    Args:
        effort: The work for each cell, as a multiple of that of a tree or of k-means with k=8.
    """
    n_cells = features.n_rows * max(features.like.shape[1], _LEAST_WIDTH)
    return not features.is_remote and n_cells * effort <= _FEW_CELLS


def encoder_for(data: Dataset, needs: Needs, rows: Parts) -> TableEncoder:
    """Fitted on some of the data's rows."""
    # In a comparison the data still has the columns that only the other models can use.
    unsuited = data.unsuited("multinomial")[0] if needs.counts else []
    encoder = TableEncoder(
        needs.categories,
        scale=needs.scale,
        impute=needs.impute,
        sparse=needs.sparse,
        label=data.label,
        ignore=sorted(data.ignored.union(unsuited)) or None,
        categorical_features=sorted(data.categorical) or None,
        text=sorted(data.text) or None,
    )
    with naming(data.job.file):
        return encoder.fit(rows)


def encoded(encoder: TableEncoder, rows: Parts, file: str, are_counts: bool = False) -> Parts:
    """The rows' features. A cell that the model would refuse is named as the file has it."""

    def encode(part: pd.DataFrame) -> Matrix:
        with naming(file):
            X = encoder.features_in(part)
            cells = X.data if sparse.issparse(X) else X
            if are_counts and (negative := cells < 0).any():
                row, at = first_cell(X, negative)
                raise cell_error(part, row, encoder.get_feature_names_out()[at], "is negative")
        return X

    return rows.map(encode).kept()


def report_features(data: Dataset, encoder: TableEncoder) -> None:
    report = data.report
    report.fields["features"] = encoder.get_feature_names_out().tolist()
    for kind, heading in _HEADINGS.items():
        columns = encoder.schema_.of_kind(kind)
        names = report.fields[kind.value] = [column.name for column in columns]
        width = sum(len(column.categories) for column in columns)
        note = {
            Kind.NUMERIC: f", scaled: {encoder.scale_}" * (encoder.scale_ != "none"),
            Kind.CATEGORICAL: f", as {width:,} one-hot features" * (encoder.categories != "keep"),
            Kind.TEXT: f", as counts of {width:,} words",
        }[kind]
        if names:
            report.add(heading, f"{len(names):,} ({listing(names)}){note}")
    report.fields |= {"scale": encoder.scale_, "missing": data.n_missing}
    if data.n_missing:
        filled = "filled with the training rows' means and most frequent categories"
        fate = filled if encoder.impute else "left to the model"
        report.add("Missing", f"{data.n_missing:,} cells, {fate}")


def report_unseen(report: Report, encoder: TableEncoder, rows: Parts) -> None:
    """Count the cells whose category the training rows lacked."""
    columns = encoder.schema_in(rows.like).of_kind(Kind.CATEGORICAL)

    def count(part: pd.DataFrame) -> tuple[int, ...]:
        return tuple(int(np.sum(c.codes(part.iloc[:, c.position]) == UNSEEN)) for c in columns)

    counts = zip(columns, rows.add_up(count) if columns else (), strict=True)
    report.fields["unseen_categories"] = unseen = {str(c.name): n for c, n in counts if n}
    if unseen:
        where = listing(f"{count:,} in {name}" for name, count in unseen.items())
        report.add("Unseen", f"cells with a category that training lacked: {where}")
