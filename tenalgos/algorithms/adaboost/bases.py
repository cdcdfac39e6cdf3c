"""The two kinds of base classifier: our trees, which share one sort, and any other."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from tenalgos.algorithms.adaboost.samme import Learner
from tenalgos.algorithms.trees import C45Classifier, DecisionTreeClassifier
from tenalgos.algorithms.trees.base import Weights
from tenalgos.algorithms.trees.walking import Walker, rows_to_walk
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.estimator import Call, Estimator
from tenalgos.core.selection import is_array
from tenalgos.core.survey import survey
from tenalgos.core.transfer import Home, move, to_host
from tenalgos.core.weights import as_sample_weight, in_units

type Ballots = Callable[[int], Array]  # from a round's number to its class for each row
type Seeds = Callable[[], dict[str, int]]  # new values for the `random_state` parameters


class Examples(NamedTuple):
    """As the caller gave them, and the labels checked and coded."""

    X: Any
    y: Any
    sample_weight: Any
    labels: HostArray
    codes: HostArray


class OwnTree:
    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator

    @staticmethod
    def suits(estimator: Any) -> bool:
        """Class weights count anew in every round, so such a tree goes the way of any other."""
        is_ours = type(estimator) in (DecisionTreeClassifier, C45Classifier)
        return is_ours and getattr(estimator, "class_weight", None) is None

    def learner(self, call: Call, given: Examples, seeds: Seeds) -> Learner:
        ops, prepared = call.ops, clone(self._estimator)
        prepared._check_columns(given.X, call.X, reset=True)
        y = given.y if isinstance(given.y, pd.Series | pd.Categorical) else given.labels
        data, (weights, unit) = prepared._training(call, y, given.sample_weight)
        data.is_shared = True
        weights = data.per_row(np.ones(data.n_given)) if weights is None else weights
        unit *= float(ops.xp.sum(weights))  # C4.5 counts weight as cases

        def fit(weights: Array) -> tuple[Any, Array]:
            tree = copy.copy(prepared)
            vars(tree).update(seeds(), _copies={})
            tree._grow(data, Weights(weights, unit))
            return tree, _winners(data.block, tree._walker(ops))

        return Learner(data.targets, weights, fit)

    def ballots(self, call: Call, X: Any, models: list[Any], first_row: int) -> Ballots:
        ops, walkers = call.ops, [tree._walker(call.ops) for tree in models]
        rows = rows_to_walk(ops, models[0]._columns.matrix(call.X, first_row), first_row=first_row)
        rows.map(lambda ops, block: survey(ops, block, any_size=True))
        on_device = Home(ops, ops.wide, ops.index)
        return lambda i: rows.collect(on_device, lambda ops, block: _winners(block, walkers[i]))


def _winners(block: Block, walker: Walker) -> Array:
    return walker.winners(block, walker.stops(block))


class AnyClassifier:
    def __init__(self, estimator: Any, classes: HostArray) -> None:
        self._estimator, self._classes = estimator, pd.Index(classes.astype(object))

    def learner(self, call: Call, given: Examples, seeds: Seeds) -> Learner:
        ops, X, n_rows = call.ops, self._input(given.X), len(given.codes)
        weights, _ = in_units(as_sample_weight(given.sample_weight, call.X))

        def fit(weights: Array) -> tuple[Any, Array]:
            model = clone(self._estimator).set_params(**seeds())
            model.fit(X, given.labels, sample_weight=np.array(ops.to_host(weights), np.float64))
            return model, self._predicted(ops, model, X)

        weights = np.ones(n_rows) if weights is None else weights
        return Learner(move(ops, given.codes), move(ops, weights, ops.wide), fit)

    def ballots(self, call: Call, X: Any, models: list[Any], first_row: int) -> Ballots:
        X = self._input(X)
        return lambda i: self._predicted(call.ops, models[i], X)

    def _input(self, X: Any) -> Any:
        """Other libraries' classifiers take host arrays."""
        return to_host(X) if is_array(X) and not isinstance(self._estimator, Estimator) else X

    def _predicted(self, ops: Backend, model: Any, X: Any) -> Array:
        codes, labels = pd.factorize(to_host(model.predict(X)).reshape(-1), use_na_sentinel=False)
        places = self._classes.get_indexer(labels.astype(object))
        if places.min() < 0:
            raise ValueError(
                f"{type(model).__name__} predicts {labels[places.argmin()]}, which is no class; "
                "estimator must be a classifier."
            )
        return move(ops, places[codes], ops.xp.int32)
