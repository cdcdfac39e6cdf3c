"""The layouts of naive Bayes: what predictions use, and the sums that `partial_fit` adds to."""

from typing import Any

import numpy as np

from tenalgos.algorithms.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MixedNB
from tenalgos.algorithms.naive_bayes.base import NaiveBayes
from tenalgos.algorithms.naive_bayes.gaussian import _Spread
from tenalgos.core.schema import Kind, Schema
from tenalgos.core.transfer import to_host
from tenalgos.io.models import fields as f
from tenalgos.io.models.columns import COLUMN, check_names, describe_column, restore_column
from tenalgos.io.models.fields import Field, Layout, Values

_TABLE = "classes features"
_ROUNDING = 1e-4  # of the logarithm of a probability of 1
_LOG_PRIORS = {"class_log_prior_": f.logs("classes")}


def _with_classes(own: Layout) -> Layout:
    """A layout, with what every naive Bayes model has."""

    def restore(model: NaiveBayes, values: Values) -> None:
        model._classes, model._class_counts = model.classes_, values["class_counts"]
        model.class_count_ = model._class_counts.copy()
        f.require(np.any(values.get("class_prior_", 1)), "every prior is 0")
        own.restore(model, values)

    return Layout(
        {"classes_": f.labels("classes"), "class_counts": f.floats("classes", 0), **own.fields},
        lambda model: {"class_counts": model._class_counts} | own.describe(model),
        restore,
    )


def _describe_gaussian(model: GaussianNB) -> Values:
    spread = model._spread
    return {"weights": spread.weight, "means": spread.mean, "variances": spread.variance}


def _restore_gaussian(model: GaussianNB, values: Values) -> None:
    model._spread = _Spread(values["weights"], values["means"], values["variances"])


GAUSSIAN = _with_classes(
    Layout(
        {
            "class_prior_": f.floats("classes", least=0),
            "theta_": f.floats(_TABLE),
            "var_": f.floats(_TABLE, least=0, finite=False),
            "epsilon_": f.floats("features", least=0, finite=False),
            # Of the cells that are not missing, before smoothing.
            "weights": f.floats(_TABLE, least=0),
            "means": f.floats(_TABLE),
            "variances": f.floats(_TABLE, least=0),
        },
        _describe_gaussian,
        _restore_gaussian,
    )
)

_COUNTS: dict[str, Field] = _LOG_PRIORS | {
    "feature_log_prob_": f.logs(_TABLE, most=_ROUNDING),
    "feature_counts": f.floats(_TABLE, least=0),
}


def _restore_counts(model: Any, values: Values) -> None:
    model._feature_counts = values["feature_counts"]
    model.feature_count_ = model._feature_counts.copy()


def _describe_bernoulli(model: BernoulliNB) -> Values:
    missing = model._missing if np.ndim(model._missing) else None
    return {"feature_counts": model._feature_counts, "missing_counts": missing}


def _restore_bernoulli(model: BernoulliNB, values: Values) -> None:
    _restore_counts(model, values)
    model._missing = 0.0 if values["missing_counts"] is None else values["missing_counts"]


MULTINOMIAL = _with_classes(
    Layout(_COUNTS, lambda model: {"feature_counts": model._feature_counts}, _restore_counts)
)
BERNOULLI = _with_classes(
    Layout(
        _COUNTS | {"missing_counts": f.optional(f.floats(_TABLE, least=0))},
        _describe_bernoulli,
        _restore_bernoulli,
    )
)


def _describe_categorical(model: CategoricalNB) -> Values:
    return {
        "category_counts": np.hstack(model._tables),
        "log_probabilities": np.hstack([to_host(table) for table in model.feature_log_prob_]),
    }


def _restore_categorical(model: CategoricalNB, values: Values) -> None:
    total = values["category_counts"].shape[1]
    f.require(sum(model.n_categories_.tolist()) == total, "n_categories_ does not add up")
    cuts = model.n_categories_.cumsum()[:-1]
    model._tables, model.category_count_, model.feature_log_prob_ = (
        [table.copy() for table in np.hsplit(values[name], cuts)]
        for name in ("category_counts", "category_counts", "log_probabilities")
    )


CATEGORICAL = _with_classes(
    Layout(
        _LOG_PRIORS
        | {
            "n_categories_": f.integers("features"),
            # The features' tables, side by side.
            "category_counts": f.floats("classes categories?", least=0),
            "log_probabilities": f.logs("classes categories?", most=_ROUNDING),
        },
        _describe_categorical,
        _restore_categorical,
    )
)


def _describe_mixed(model: MixedNB) -> Values:
    return {
        "columns": [
            describe_column(column) | {"bin_edges": model._edges.get(column.position)}
            for column in model._schema.columns
        ]
    }


def _restore_mixed(model: MixedNB, values: Values) -> None:
    columns = tuple(map(restore_column, values["columns"]))
    f.require(all(c.position == at for at, c in enumerate(columns)), "the columns are out of order")
    check_names(model, columns)
    edges = {c["position"]: c["bin_edges"] for c in values["columns"] if c["bin_edges"] is not None}
    f.require(all(np.all(cuts[:-1] < cuts[1:]) for cuts in edges.values()), "bin_edges must rise")
    n_coded = sum(c.kind is Kind.CATEGORICAL or c.position in edges for c in columns)
    for name, width in {"gaussian_": len(columns) - n_coded, "categorical_": n_coded}.items():
        part = values[name]
        setattr(model, name, part)
        shape = None if part is None else (len(part.classes_), part.n_features_in_)
        wanted = (len(model.classes_), width) if width else None
        f.require(shape == wanted, f"{name} does not suit the classes and columns")
    model._schema, model._edges = Schema(columns, len(columns)), edges
    model._show_columns()


MIXED = _with_classes(
    Layout(
        {
            "class_prior_": f.floats("classes", least=0),
            "columns": f.list_of(
                f.record(COLUMN | {"bin_edges": f.optional(f.floats("edges?"))}),
                "features",
                own="edges?",
            ),
            "gaussian_": f.optional(f.fitted(GaussianNB, "a GaussianNB")),
            "categorical_": f.optional(f.fitted(CategoricalNB, "a CategoricalNB")),
        },
        _describe_mixed,
        _restore_mixed,
    )
)
