"""The `C45Classifier` estimator."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.algorithms.trees.base import Targets, TreeClassifier, Weights
from tenalgos.algorithms.trees.c45 import C45Rule, with_values_as_thresholds
from tenalgos.algorithms.trees.c45_pruning import Pruner, collapsed
from tenalgos.algorithms.trees.growth import grow
from tenalgos.algorithms.trees.training import Training
from tenalgos.core.checks import check_amount
from tenalgos.core.estimator import Call
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import as_labels


class C45Classifier(TreeClassifier):
    """Quinlan's C4.5, Release 8, which gives the trees of Weka's J48.

    A test of a category has a branch for each value, and a row whose value is missing goes down
    every branch in part. Weights count as cases.

    Args:
        confidence: Above 0 and up to 0.5; lower prunes more. None leaves the tree unpruned.
        min_cases: A test needs two branches of at least this weight.
        categorical_features: Columns to take as categories besides a DataFrame's text, flags and
            categoricals: names, positions or a mask.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        tree_: The `Tree`, in NumPy arrays.
        classes_, n_classes_, feature_importances_: As for `DecisionTreeClassifier`.

    >>> days = pd.DataFrame({"sky": ["sun", "rain", "fog"] * 2})
    >>> print(C45Classifier().fit(days, ["out", "in", "in"] * 2).export_text())
    sky = fog: in (2.0)
    sky = rain: in (2.0)
    sky = sun: out (2.0)
    """

    def __init__(
        self,
        confidence: float | None = 0.25,
        min_cases: float = 2,
        *,
        categorical_features: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.confidence = confidence
        self.min_cases = min_cases
        self.categorical_features = categorical_features
        self.backend = backend

    def _targets(self, call: Call, y: Any) -> Targets:
        targets, self._preference = self._encoded(call, as_labels(y, call.X.shape[0])), None
        self._n_declared = targets.widths[0]
        if isinstance(dtype := getattr(y, "dtype", None), pd.CategoricalDtype):
            # As in J48, classes count and win ties as they are declared.
            self._preference = np.argsort(dtype.categories.get_indexer(self._classes[0]))
            self._n_declared = len(dtype.categories)
        return targets

    def _grow(self, data: Training, weights: Weights) -> None:
        confidence, min_cases = self.confidence, check_amount(self.min_cases, "min_cases")
        if confidence is not None and not (isinstance(confidence, Real) and 0 < confidence <= 0.5):
            raise ValueError(
                f"confidence must be above 0 and at most 0.5, or None, not {confidence!r}."
            )
        if min_cases == 0:
            raise ValueError("min_cases must be above 0.")
        each = (
            data.per_row(np.ones(data.n_given))
            if weights.values is None
            else weights.values * weights.unit
        )
        if (total := float(data.ops.xp.sum(each[: data.n_rows]))) < 2 * min_cases <= data.n_rows:
            warnings.warn(
                f"Sample weights count as cases, and these add up to {total:.3g}, too few for any "
                "test; scale them up, or lower min_cases.",
                stacklevel=3,
            )
        tree = grow(data, each, C45Rule(data, min_cases, self._n_declared))
        tree = with_values_as_thresholds(collapsed(tree), data)
        self._keep(
            tree if confidence is None else Pruner(tree, data, each, confidence).pruned(), data
        )
