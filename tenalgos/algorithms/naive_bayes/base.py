"""What every naive Bayes model does with labels, batches and scores."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tenalgos.core.backend import Array, HostArray
from tenalgos.core.checks import as_host_array, as_shares
from tenalgos.core.cluster.partitions import map_parts
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.source import PerBlock, RowSource
from tenalgos.core.targets import Classifier, encode_labels, labels_at, labels_for
from tenalgos.core.transfer import to_host
from tenalgos.core.weights import as_sample_weight, class_weights, in_units
from tenalgos.kernels.labels import tally_beside
from tenalgos.kernels.posterior import Report


class Batch(NamedTuple):
    """The labels and weights of some training rows."""

    classes: HostArray  # (k,)
    codes: Array  # (n,) positions in `classes`, on the host, the device or the workers
    counts: HostArray  # (k,) of the rows
    weights: Array | None  # (n,) in units
    unit: float
    is_first: bool  # whether the model starts afresh

    def class_weights(self) -> HostArray:
        if self.weights is None:
            return self.counts.astype(np.float64)
        return self.unit * class_weights(self.codes, self.weights, len(self.classes))

    def by_block(self, rows: RowSource) -> tuple[PerBlock | None, PerBlock]:
        weights = None if self.weights is None else rows.split(self.weights)
        return weights, rows.split(self.codes, rows.ops.xp.int32)


class NaiveBayes(Classifier, Estimator, ABC):
    """A subclass says how to `_learn` from a batch, and how to give a report of `_scores`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the (n, d) rows of X and their labels. A row of weight 2 counts as two."""
        with self._fitting(X) as call:
            tally = tally_beside(call.ops, y, call.X)
            weights = in_units(as_sample_weight(sample_weight, call.X))
            self._absorb(call, Batch(*tally, *weights, is_first=True))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows. The first call needs `classes`: all labels that will ever come."""
        is_first = not self.__sklearn_is_fitted__()
        with self._fitting(X, reset=is_first) as call:
            known = self._known_classes(classes, is_first)
            present, codes, counts = tally_beside(call.ops, y, call.X)
            places = pd.Index(known.astype(object)).get_indexer(present.astype(object))
            if places.min() < 0:
                raise ValueError(
                    f"The target label(s) {present[places < 0].tolist()} in y do not exist in the "
                    f"initial classes {known.tolist()}; list them in the first call of partial_fit."
                )
            weights = in_units(as_sample_weight(sample_weight, call.X))
            if len(present) < len(known):
                codes = map_parts(lambda part: places.astype(np.int32)[to_host(part)], codes)
                counts = np.bincount(places, counts, len(known))
            self._absorb(call, Batch(known, codes, counts, *weights, is_first))
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) the most probable class of each row; of equals, the first."""
        with self._predicting(X) as call:
            return labels_at(call.home, to_host(self.classes_), self._scores(call, "best"))

    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """(n, classes) the probability of each class, given each row."""
        with self._predicting(X) as call:
            return self._scores(call, "posterior")

    @by_partition
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, which do not underflow."""
        with self._predicting(X) as call:
            return self._scores(call, "log_posterior")

    @by_partition
    def predict_joint_log_proba(self, X: Any) -> Array:
        """(n, classes) log P(class) + log P(row | class)."""
        with self._predicting(X) as call:
            return self._scores(call, "joint")

    def _known_classes(self, classes: Any, is_first: bool) -> HostArray:
        if classes is None:
            if is_first:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return self._classes
        listed = as_host_array(list(classes) if isinstance(classes, set) else classes, "classes")
        if listed.size == 0:
            raise ValueError("classes is empty; list every label that will ever come.")
        given = encode_labels(listed.reshape(-1))[0]
        if not is_first and given.tolist() != self._classes.tolist():
            raise ValueError(
                f"classes={given.tolist()} is not the same as on the last call to partial_fit, "
                f"{self._classes.tolist()}; call fit or clone the model to start afresh."
            )
        return given if is_first else self._classes

    def _absorb(self, call: Call, batch: Batch) -> None:
        """State is replaced and never edited, so that a batch which fails changes nothing."""
        counts = batch.class_weights()
        self._classes: HostArray = batch.classes
        self._class_counts: HostArray = counts if batch.is_first else self._class_counts + counts
        if not np.isfinite(self._class_counts.sum()):
            raise ValueError("The sample weights add up to more than float64 holds; rescale them.")
        self.n_features_in_, self.classes_ = call.X.shape[1], labels_for(call.home, batch.classes)
        self.class_count_ = call.home.receive(self._class_counts.copy())
        self._learn(call, batch)

    def _priors(self, given: Any) -> HostArray:
        """Those given, checked, or else each class's share of the weight."""
        counts = self._class_counts
        return (
            counts / counts.sum()
            if given is None
            else as_shares(given, "priors", len(counts), "n_classes,")
        )

    @abstractmethod
    def _learn(self, call: Call, batch: Batch) -> None: ...

    @abstractmethod
    def _scores(self, call: Call, report: Report) -> Array: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
