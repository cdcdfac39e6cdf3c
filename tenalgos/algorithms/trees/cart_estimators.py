"""The CART estimators."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from tenalgos.algorithms.trees import cart_pruning
from tenalgos.algorithms.trees.base import Targets, TreeClassifier, TreeEstimator, Weights
from tenalgos.algorithms.trees.cart import CartRule
from tenalgos.algorithms.trees.growth import grow
from tenalgos.algorithms.trees.training import Training
from tenalgos.core import checks
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.estimator import Call, by_partition
from tenalgos.core.schema import is_mostly_distinct
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import Regressor, as_regression_targets, as_targets, listed_weights
from tenalgos.core.weights import in_units
from tenalgos.kernels.cases import Sums
from tenalgos.kernels.criteria import Criterion


class _Cart(TreeEstimator):
    _criteria: ClassVar[Mapping[str, Criterion]]
    _target_unit = 1.0

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | checks.Random | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.backend = backend

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """`ccp_alphas`, at each of which the tree shrinks, and its leaves' total `impurities`."""
        grown = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = cart_pruning.pruning_path(grown.tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _training(self, call: Call, y: Any, sample_weight: Any) -> tuple[Training, Weights]:
        data, weights = super()._training(call, y, sample_weight)
        if ids := [data.columns.categorical[at].name for at in _id_columns(data)]:
            warnings.warn(
                f"Nearly every row has its own category in {', '.join(map(repr, ids))}, so a split "
                "there could only memorise; it is not used. Drop such columns.",
                stacklevel=3,
            )
        return data, weights

    def _grow(self, data: Training, weights: Weights) -> None:
        unit, alpha = self._target_unit, checks.check_non_negative(self.ccp_alpha, "ccp_alpha")
        rule = self._rule(data)
        tree = grow(data, weights.values, rule)
        if rule.max_leaves is not None:
            tree = cart_pruning.best_first(tree, rule.max_leaves)
        if alpha > 0:
            tree = cart_pruning.cost_complexity(tree, alpha / unit / unit)
        self._keep(tree, data)
        count, weight, means, squares = tree.sums
        sums = count, weight * weights.unit, means * unit, squares * weights.unit * unit * unit
        self.tree_ = replace(tree, sums=Sums(*sums))

    def _rule(self, data: Training) -> CartRule:
        checks.check_choice(self.splitter, "splitter", ["best"])
        if self.monotonic_cst is not None:
            raise ValueError("monotonic_cst is not supported; leave it as None.")
        share = checks.check_non_negative(self.min_weight_fraction_leaf, "min_weight_fraction_leaf")
        if share > 0.5:
            raise ValueError(f"min_weight_fraction_leaf must be at most 0.5, not {share:g}.")
        decrease = checks.check_non_negative(self.min_impurity_decrease, "min_impurity_decrease")
        depth, leaves = self.max_depth, self.max_leaf_nodes
        self.max_features_ = self._n_drawn(data.n_features)
        is_usable = np.ones(data.n_features, bool)
        is_usable[_id_columns(data)] = False
        return CartRule(
            self._criteria[checks.check_choice(self.criterion, "criterion", self._criteria)],
            max_depth=math.inf if depth is None else checks.check_count(depth, "max_depth"),
            least_rows_to_split=_rows(self.min_samples_split, "min_samples_split", data.n_given, 2),
            least_rows=_rows(self.min_samples_leaf, "min_samples_leaf", data.n_given, 1),
            least_share=share,
            least_decrease=decrease / self._target_unit / self._target_unit,
            max_leaves=None if leaves is None else checks.check_count(leaves, "max_leaf_nodes", 2),
            is_usable=is_usable,
            max_features=self.max_features_,
            random=checks.as_random(self.random_state)
            if self.max_features_ < data.n_features
            else None,
        )

    def _n_drawn(self, n_features: int) -> int:
        asked = self.max_features
        if asked is None:
            return n_features
        if isinstance(asked, str):
            is_root = checks.check_choice(asked, "max_features", ["sqrt", "log2"]) == "sqrt"
            return max(math.isqrt(n_features) if is_root else n_features.bit_length() - 1, 1)
        if isinstance(asked, Integral):
            return min(checks.check_count(asked, "max_features"), n_features)
        return max(int(_share(asked, "max_features") * n_features), 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(
            f"{name} must be a whole number, or a share above 0 and up to 1, not {value!r}."
        )
    return float(value)


def _rows(value: Any, name: str, n_rows: int, least: int) -> int:
    """A number of rows, from one or from a share of all."""
    if isinstance(value, Integral):
        return min(checks.check_count(value, name, least), n_rows + 1)
    return max(math.ceil(_share(value, name) * n_rows), least)


def _id_columns(data: Training) -> list[int]:
    seen, n_known = data.columns.seen, data.columns.n_known
    return [at for at in seen if is_mostly_distinct(len(seen[at]), n_known[at])]


class DecisionTreeClassifier(TreeClassifier, _Cart):
    """An exact CART tree, with scikit-learn's interface, on numbers, categories and missing cells.

    Args:
        criterion: "gini", or "entropy" or "log_loss" for the information gain.
        max_depth: The most tests on the way to a leaf.
        min_samples_split, min_samples_leaf: The fewest rows to split, and in a leaf; or as a float,
            their share of all rows.
        min_weight_fraction_leaf: The least share of all weight in a leaf.
        max_features: How many features each node draws to try: a number, a share, "sqrt" or "log2".
        random_state: A seed, `RandomState` or `Generator` for those draws. Ties need none.
        max_leaf_nodes: Grow the best-first tree with this many leaves.
        min_impurity_decrease: The least fall in impurity, times the node's share, worth a split.
        class_weight: "balanced", or a dict from class to weight; one for each of several outputs.
        ccp_alpha: Prune each subtree that lowers the impurity by at most this for each added leaf.
        splitter, monotonic_cst: Only their defaults are supported.
        categorical_features: Columns to take as categories besides a DataFrame's text, flags and
            categoricals: names, positions or a mask.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        tree_: The `Tree`, in NumPy arrays.
        classes_, n_classes_, n_outputs_, max_features_, feature_importances_: As in scikit-learn.

    >>> print(DecisionTreeClassifier().fit([[1], [2], [8]], ["lo", "lo", "hi"]).export_text())
    x[0] <= 5: lo (2.0)
    x[0] > 5: hi (1.0)
    """

    _criteria: ClassVar = {"gini": "squares", "entropy": "entropy", "log_loss": "entropy"}

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | checks.Random | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = None,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(
            criterion=criterion,
            splitter=splitter,
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_weight_fraction_leaf=min_weight_fraction_leaf,
            max_features=max_features,
            random_state=random_state,
            max_leaf_nodes=max_leaf_nodes,
            min_impurity_decrease=min_impurity_decrease,
            ccp_alpha=ccp_alpha,
            monotonic_cst=monotonic_cst,
            categorical_features=categorical_features,
            backend=backend,
        )
        self.class_weight = class_weight

    def _targets(self, call: Call, y: Any) -> Targets:
        labels = as_targets(y, call.X.shape[0])
        targets = self._encoded(call, labels)
        if self.class_weight is None:
            return targets
        return targets._replace(factors=self._factors(targets))

    def _factors(self, targets: Targets) -> HostArray:
        """Each row's product of the weights of its classes."""
        given, counts = self.class_weight, np.bincount(targets.values.ravel())
        if isinstance(given, str):
            checks.check_choice(given, "class_weight", ["balanced"])
            by_class = targets.values.shape[1] / (
                np.repeat(targets.widths, targets.widths) * counts
            )
        else:
            tables = [given] if isinstance(given, Mapping) else given
            if not isinstance(tables, list) or len(tables) != len(self._classes):
                raise ValueError("class_weight must be 'balanced', or one dict for each output.")
            pairs = zip(tables, self._classes, strict=True)
            by_class = np.concatenate(
                [listed_weights(table, each.tolist()) for table, each in pairs]
            )
        factors: HostArray = by_class[targets.values].prod(axis=0)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
            raise ValueError(
                "class_weight must be finite and 0 or more, and positive for some class."
            )
        return factors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class DecisionTreeRegressor(Regressor, _Cart):
    """An exact CART tree that predicts the mean target of each leaf.

    Its criterion is "squared_error", and it has no `class_weight`. The other parameters are those
    of `DecisionTreeClassifier`.

    >>> DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8]], [10, 20, 90]).predict([[0]])
    array([15.])
    """

    _criteria: ClassVar = {"squared_error": "squares"}

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) or (n, outputs) the mean target of each row's leaf."""
        with self._predicting(X) as call:
            means = self._values(call)
            return means[:, 0] if self.n_outputs_ == 1 else means

    def _targets(self, call: Call, y: Any) -> Targets:
        given = as_regression_targets(y, call.X.shape[0])
        values = given.reshape(len(given), -1).T.astype(np.float64)
        self._target_unit = in_units(abs(values))[1]  # so that no square overflows
        return Targets(values / self._target_unit, ())
