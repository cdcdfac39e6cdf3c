"""The layout of `TableEncoder`, and the pipeline that starts with one."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tenalgos.core.estimator import Estimator
from tenalgos.core.schema import Column, Kind, Schema
from tenalgos.io.encoder import TableEncoder
from tenalgos.io.models import fields as f
from tenalgos.io.models.columns import COLUMN, describe_column, restore_column
from tenalgos.io.models.fields import Layout, Values

_LISTED = f.record(COLUMN | {"categories": f.distinct})


def _describe(encoder: TableEncoder) -> Values:
    """Numeric columns are only positions, since a sparse table may have millions."""
    of_kind = encoder.schema_.of_kind
    return {
        "numeric_positions": np.array([c.position for c in of_kind(Kind.NUMERIC)], np.int64),
        "categorical_columns": list(map(describe_column, of_kind(Kind.CATEGORICAL))),
        "text_columns": list(map(describe_column, of_kind(Kind.TEXT))),
        "label": None if encoder.label_ is None else describe_column(encoder.label_),
    }


def _restore(encoder: TableEncoder, values: Values) -> None:
    names, numeric = encoder.columns_, values["numeric_positions"].tolist()
    categorical = list(map(restore_column, values["categorical_columns"]))
    text = [replace(restore_column(column), kind=Kind.TEXT) for column in values["text_columns"]]
    used = [*(Column(names[at], at, Kind.NUMERIC) for at in numeric), *categorical, *text]
    encoder.schema_ = Schema(tuple(sorted(used, key=lambda column: column.position)), len(names))
    encoder.label_ = None if values["label"] is None else restore_column(values["label"])

    columns = [column for column in [*used, encoder.label_] if column]
    n_distinct = len({column.position for column in columns})
    f.require(used and n_distinct == len(columns), "it uses a column twice, or none")
    f.require(all(str(c.name) == str(names[c.position]) for c in columns), "a column has two names")
    f.require(
        len(encoder.scales_) == len(numeric) or encoder.categories == "keep",
        "scales_ must have a number for each numeric column",
    )
    f.require(encoder.scales_.all(), "one of scales_ is 0")
    sizes = [max(len(column.categories), 1) for column in categorical]
    f.require(np.all(encoder.modes_ < sizes), "one of modes_ is no category")


ENCODER = Layout(
    {
        "columns_": f.list_of(f.hashable, "features"),
        "numeric_positions": f.integers("numeric?", below="features"),
        "categorical_columns": f.list_of(_LISTED, "categorical?"),
        "text_columns": f.list_of(_LISTED),
        "label": f.optional(f.record(COLUMN)),
        "fills_": f.floats("scaled?"),
        "offsets_": f.floats("scaled?"),
        "scales_": f.floats("scaled?", least=0, finite=False),
        "modes_": f.integers("categorical?"),
        "scale_": f.one_of(["standard", "minmax", "none"]),
        "sparse_": f.flag,
    },
    _describe,
    _restore,
)


def _gives_tables(encoder: TableEncoder) -> bool:
    return f.output_of(encoder) not in (None, "default")


def pipeline_of(steps: Any) -> Pipeline:
    match steps:
        case [[str(first), TableEncoder() as encoder], [str(second), Estimator() as model]]:
            f.require(encoder.__sklearn_is_fitted__(), "its encoder is not fitted")
            f.require(model.__sklearn_is_fitted__(), "its model is not fitted")
            keeps = encoder.categories == "keep"
            width = sum(
                1 if keeps or column.kind is Kind.NUMERIC else len(column.categories)
                for column in encoder.schema_.columns
            )
            f.require(
                width == model._n_features(),
                f"its encoder gives {width} features, and its model takes {model._n_features()}",
            )
            if hasattr(model, "feature_names_in_") and (keeps or _gives_tables(encoder)):
                is_same = np.array_equal(encoder.get_feature_names_out(), model.feature_names_in_)
                f.require(is_same, "its encoder and its model name the features differently")
            return Pipeline([(first, encoder), (second, model)])
    raise ValueError("a pipeline must be a TableEncoder and then one estimator of tenalgos")
