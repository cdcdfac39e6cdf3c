"""Class labels and regression targets: checking, coding and scoring, on the host."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score

from tenalgos.core.backend import Array, HostArray
from tenalgos.core.checks import (
    as_host_array,
    as_numbers,
    check_choice,
    refuse_non_finite,
)
from tenalgos.core.cluster.partitions import Partitions, beside, fetched, from_parts, joined_arrays
from tenalgos.core.selection import is_dask
from tenalgos.core.text import listing
from tenalgos.core.transfer import Home, to_host
from tenalgos.core.weights import as_sample_weight

_TYPICAL_CLASSES = 256  # or pandas would size its table by the rows


def as_targets(y: Any, n_rows: int) -> HostArray:
    """`y` on the host, with one value, or one row of values, for each sample."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    targets = as_host_array(y.toarray() if sparse.issparse(y) else y, "y")
    if targets.ndim not in (1, 2) or len(targets) != n_rows or targets.size == 0:
        raise ValueError(f"y has shape {targets.shape}, but X has {n_rows} rows; give one per row.")
    return targets


def as_regression_targets(y: Any, n_rows: int) -> HostArray:
    targets: HostArray = as_numbers(as_targets(y, n_rows), "y")
    refuse_non_finite(targets, "y")
    return targets


def warn_if_column(labels: HostArray) -> None:
    if labels.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected; use y.ravel().",
            DataConversionWarning,
            stacklevel=3,
        )


def as_labels(y: Any, n_rows: int) -> HostArray:
    """One label for each sample."""
    labels = as_targets(y, n_rows)
    if labels.size > n_rows:
        raise ValueError(
            f"y should be a 1d array, one label per row, but has shape {labels.shape}."
        )
    warn_if_column(labels)
    return labels.reshape(-1)


def encode_labels(labels: HostArray) -> tuple[HostArray, HostArray]:
    """The sorted classes of one column of labels, and each label's position among them."""
    native = object if labels.dtype.kind == "T" else labels.dtype.newbyteorder("=")
    codes, classes = pd.factorize(labels.astype(native, copy=False), size_hint=_TYPICAL_CLASSES)
    if codes.min() < 0:
        raise ValueError(
            f"Input y contains NaN or a missing label at row {codes.argmin()}; drop such rows."
        )
    kind = pd.api.types.infer_dtype(classes)
    if kind in ("floating", "mixed-integer-float"):
        refuse_non_finite(labels.astype(np.float64), "y")
        if np.any(classes % 1 != 0):
            raise ValueError(
                "Unknown label type: y is continuous, and a classifier needs classes; "
                "use a regressor, or bin y."
            )
    elif kind.startswith("mixed") or kind == "complex":
        raise ValueError(f"Unknown label type: y is {kind}; use all text or all whole numbers.")
    order = np.argsort(classes)
    return classes[order].astype(labels.dtype), np.argsort(order).astype(np.int32)[codes]


def listed_weights(table: Mapping[Any, float], classes: list[Any]) -> HostArray:
    """1 for a class that the table leaves out, unless it seems to have misspelt it."""
    if (unknown := table.keys() - set(classes)) and set(classes) - table.keys():
        raise ValueError(
            f"class_weight has {unknown.pop()!r}, which is none of the classes {classes}."
        )
    return np.array([table.get(name, 1) for name in classes], np.float64)


def class_factors(class_weight: Any, classes: HostArray, totals: HostArray) -> HostArray:
    """Each class's factor. "balanced" evens out those of the classes' `totals` that are not 0."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        check_choice(class_weight, "class_weight", ["balanced"])
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))  # type: ignore[no-any-return]
    factors = listed_weights(class_weight, classes.tolist())
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and 0 or more, not {class_weight!r}.")
    return factors


def labels_for(home: Home, labels: HostArray) -> Array:
    """Numeric labels as an array of the caller's, if that can hold them; others as they are."""
    if home.ops.xp is np or labels.dtype.kind not in "biuf":
        return labels
    received = home.receive(labels)
    narrowed = received.dtype != getattr(home.ops.xp, labels.dtype.name, None)
    return labels if narrowed and not np.array_equal(to_host(received), labels) else received


def labels_at(home: Home, classes: HostArray, codes: Array) -> Array:
    """`classes[codes]` as `labels_for` gives labels, for codes in an array of the caller's."""
    held = labels_for(home, classes)
    with home.ops.scope():
        return held.take(to_host(codes)) if held is classes else home.ops.xp.take(held, codes)


def _warn_of_unseen(labels: list[str], classes: HostArray) -> None:
    known = set(classes.tolist())
    if unseen := [repr(label) for label in dict.fromkeys(labels) if label not in known]:
        warnings.warn(
            f"Labels never seen in training count as wrong: {listing(unseen)}. If they are other "
            "spellings of the classes, TableEncoder.labels matches them.",
            stacklevel=4,
        )


def _marked(predicted: HostArray, y: Any, weights: HostArray | None) -> tuple[float, float, Any]:
    """The weight of the rows that are right, that of all, and the text labels of the others."""
    actual, predicted = as_targets(y, len(predicted)), to_host(predicted)
    if actual.size != predicted.size:
        raise ValueError(f"y has shape {actual.shape}, but predictions have {predicted.shape}.")
    if isinstance(actual.flat[0], str) != isinstance(predicted.flat[0], str):
        raise ValueError("Of y and the fitted classes, one is text and one is not; convert y.")
    right = (actual.reshape(predicted.shape) == predicted).reshape(len(actual), -1).all(axis=1)
    is_text = isinstance(actual.flat[0], str) and actual.size == len(actual)
    missed = pd.unique(actual.reshape(-1)[~right]).tolist() if is_text else []
    if weights is None:
        return float(np.count_nonzero(right)), len(right), missed
    return np.multiply(right, weights, dtype=float).sum(), weights.sum(dtype=float), missed


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose every label is predicted rightly."""
        return self._accuracy(self.predict(X), y, sample_weight)

    def _accuracy(self, predictions: Array, y: Any, sample_weight: Any) -> float:
        rows = Partitions.measured(predictions)[0] if is_dask(predictions) else to_host(predictions)
        marks = from_parts(
            _marked, rows, beside(rows, y, "y"), as_sample_weight(sample_weight, rows)
        )
        right, total, missed = zip(*marks, strict=True)
        if any(missed):
            _warn_of_unseen([label for some in missed for label in some], self.classes_)
        return float(sum(right) / sum(total))


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        predicted = self.predict(X)
        if is_dask(predicted):
            rows = Partitions.measured(predicted)[0]
            y, sample_weight = fetched(rows, y, "y"), fetched(rows, sample_weight, "sample_weight")
            predicted = joined_arrays(rows.fetch(to_host))
        predicted = to_host(predicted)
        actual = as_regression_targets(y, len(predicted))
        return float(
            r2_score(actual, predicted, sample_weight=as_sample_weight(sample_weight, actual))
        )
