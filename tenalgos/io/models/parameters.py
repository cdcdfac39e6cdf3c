"""The values that a constructor's parameter may have in a file.

Estimators check theirs while they fit, beside the data. A loaded model is never fitted, so what
is wrong for any data is refused here. Hints that no fit reads, such as `verbose`, are free.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.algorithms import covariance
from tenalgos.algorithms.mixture.starts import STARTS
from tenalgos.algorithms.svm.function import KINDS
from tenalgos.algorithms.trees import DecisionTreeRegressor
from tenalgos.core.checks import (
    check_amount,
    check_choice,
    check_count,
    check_flag,
    check_non_negative,
    check_positive,
)
from tenalgos.core.targets import Classifier
from tenalgos.kernels.metric import metric_named

Check = Callable[[Any, str], object]

_CELLS = np.ndarray, sparse.sparray, list, tuple  # their shapes depend on the data
_SEEDS = np.random.RandomState, np.random.Generator


def _among(*choices: str) -> Check:
    return partial(check_choice, choices=choices)


def _from(least: int) -> Check:
    return partial(check_count, least=least)


def _such_that(holds: Callable[[Any], object], wanted: str) -> Check:
    def check(value: Any, name: str) -> None:
        if not holds(value):
            raise ValueError(f"{name} must be {wanted}, not {value!r:.60}.")

    return check


def _up_to(most: float, check: Check = check_positive) -> Check:
    below = _such_that(lambda value: value <= most, f"at most {most:g}")
    return lambda value, name: (check(value, name), below(value, name))


def _or(check: Check, *words: str | None, kinds: Any = ()) -> Check:
    def either(value: Any, name: str) -> None:
        if not (isinstance(value, kinds) or (isinstance(value, str | None) and value in words)):
            check(value, name)

    return either


def _optional(kinds: Any, wanted: str) -> Check:
    return _or(_such_that(lambda value: isinstance(value, kinds), f"None or {wanted}"), None)


def _count_or_share(least: int) -> Check:
    return lambda v, name: (_from(least) if isinstance(v, Integral) else _up_to(1))(v, name)


_ARRAY = _optional(_CELLS, "an array")
_COLUMNS = _optional((str, Integral, set, frozenset, *_CELLS), "columns")
_BY_NAME: dict[str, Check] = {
    "n_clusters n_components n_neighbors n_estimators n_init max_iter": check_count,
    "tol radius ccp_alpha min_impurity_decrease": check_non_negative,
    "var_smoothing epsilon": check_amount,
    "cache_size min_cases": check_positive,
    "break_ties fit_intercept fit_prior force_alpha impute shrinking warm_start": check_flag,
    "class_prior priors means_init precisions_init weights_init": _ARRAY,
    "categorical_features ignore label text": _COLUMNS,
    "algorithm": _among("auto", "brute", "kd_tree", "ball_tree"),
    "alpha": _or(check_amount, kinds=_CELLS),
    "binarize": _or(check_amount, None),
    "C": partial(check_positive, may_be_infinite=True),
    "categories": _among("onehot", "keep"),
    "class_weight": _or(_among("balanced"), None, kinds=(dict, list, tuple)),
    "coef0": _such_that(lambda v: isinstance(v, Real) and math.isfinite(v), "a finite number"),
    "confidence": _or(_up_to(0.5), None),
    "covariance_type": _among(*covariance.KINDS),
    "criterion": _among("gini", "entropy", "log_loss"),
    "decision_function_shape": _among("ovr", "ovo"),
    "degree": _from(0),
    "dual sparse": _or(check_flag, "auto"),
    "estimator": _optional(Classifier, "a classifier"),
    "gamma": _or(check_amount, "scale", "auto"),
    "init": _or(_among("k-means++", "k-means||", "random"), kinds=_CELLS),
    "init_params": _among(*STARTS),
    "intercept_scaling": _optional(Real, "a number"),
    "kernel": _among(*KINDS),
    "learning_rate": _up_to(1e6),
    "loss": _among("squared_hinge", "hinge"),
    "max_depth": _or(check_count, None),
    "max_features": _or(_count_or_share(1), None, "sqrt", "log2"),
    "max_leaf_nodes n_bins": _or(_from(2), None),
    "metric": lambda value, name: metric_named(value),
    "metric_params": _optional(dict, "a dict"),
    "min_categories": _or(check_count, None, kinds=_CELLS),
    "min_samples_leaf": _count_or_share(1),
    "min_samples_split": _count_or_share(2),
    "min_weight_fraction_leaf": _up_to(0.5, check_non_negative),
    "monotonic_cst": _such_that(lambda value: value is None, "None"),
    "multi_class": _among("ovr"),
    "p": _or(partial(check_positive, may_be_infinite=True), None),
    "penalty": _among("l2"),
    "probability": _or(_such_that(lambda v: isinstance(v, Real) and not v, "False"), "deprecated"),
    "random_state": _or(_from(0), None, kinds=_SEEDS),
    "reg_covar": _or(check_amount, "auto"),
    "scale": _among("auto", "standard", "minmax", "none"),
    "splitter": _among("best"),
    "weights": _or(_among("uniform", "distance"), None),
    # Where a class differs from the others:
    "DecisionTreeRegressor.criterion": _among(*DecisionTreeRegressor._criteria),
    "GaussianMixture.max_iter LinearSVC.max_iter": _from(0),
    "KMeans.algorithm": _among("lloyd", "elkan"),
    "KMeans.metric": _among("euclidean", "cosine"),
    "KMeans.n_init": _or(check_count, "auto"),
    "LinearSVC.C LinearSVC.tol SVC.tol SVR.tol": check_positive,
    "SVC.max_iter SVR.max_iter": _or(_from(-1), "auto"),
}
_CHECKS = {name: check for names, check in _BY_NAME.items() for name in names.split()}


def check_parameters(class_name: str, parameters: dict[str, Any], known: Collection[str]) -> None:
    for name, value in parameters.items():
        if name not in known:
            raise ValueError(f"it has no parameter {name!r}")
        if check := _CHECKS.get(f"{class_name}.{name}", _CHECKS.get(name)):
            try:
                check(value, name)
            except (ValueError, OverflowError) as error:
                raise ValueError(f"the parameter {name} is invalid: {error}".rstrip(".")) from error
