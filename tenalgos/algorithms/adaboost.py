"""AdaBoost for any number of classes: SAMME (Zhu, Zou, Rosset and Hastie, 2009)."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.algorithms.trees import C45Classifier, DecisionTreeClassifier
from tenalgos.algorithms.trees.base import TreeClassifier, Weights
from tenalgos.algorithms.trees.columns import as_input
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block
from tenalgos.core.estimator import Call, Estimator
from tenalgos.core.matrix import Matrix
from tenalgos.core.progress import Progress
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike, is_array
from tenalgos.core.survey import survey
from tenalgos.core.targets import Classifier, as_labels, encode_labels, labels_at, labels_for
from tenalgos.core.transfer import Home, move, to_host
from tenalgos.kernels.criteria import tie_margin
from tenalgos.kernels.posterior import Report, summarize

_LIGHTEST = float(
    np.finfo(np.float64).eps
)  # share of the weight that a row keeps, as in scikit-learn


class _Learner(NamedTuple):
    """The base classifier, ready to be fitted again and again."""

    labels: Array  # (n,) on the device, like all that follows
    weights: Array  # (n,) at the start
    fit: Callable[[Array], tuple[Any, Array]]  # from weights to a model and its predicted labels


class AdaBoostClassifier(Classifier, Estimator):
    """Boosted trees or other classifiers, with scikit-learn's interface.

    Args:
        estimator: Any classifier that takes `sample_weight`; by default a tree of one test. Our
            own trees share one sort of the columns, and take categories and missing cells.
        n_estimators: The most rounds. It stops at one that is perfect, or no better than chance.
        learning_rate: A factor on each round's weight.
        random_state: A seed, `RandomState` or `Generator`, from which each round's is drawn.
        categorical_features: As for `DecisionTreeClassifier`, whose own it replaces.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        estimators_: The fitted classifier of each round.
        estimator_weights_, estimator_errors_: (n_estimators,), with 0 and 1 for rounds not run.
        classes_, n_classes_, estimator_, feature_importances_: As in scikit-learn.

    >>> AdaBoostClassifier(n_estimators=3).fit([[0], [1], [2]], [0, 1, 0]).predict([[1], [2]])
    array([1, 0])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: int | checks.Random | None = None,
        categorical_features: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost on the (n, d) rows of X and their labels."""
        with self._fitting(X) as call:
            n_rounds = checks.check_count(self.n_estimators, "n_estimators")
            if checks.check_amount(self.learning_rate, "learning_rate") == 0:
                raise ValueError("learning_rate must be above 0.")
            labels = as_labels(y, call.X.shape[0])
            self._classes, codes = encode_labels(labels)
            self.classes_, self.n_classes_ = (
                labels_for(call.home, self._classes),
                len(self._classes),
            )
            self.estimator_ = self._base()
            if self._shares_one_sort():
                learner = self._tree_learner(
                    call, X, y if np.ndim(y) == 1 else labels, sample_weight
                )
            else:
                learner = self._other_learner(call.ops, X, labels, codes, sample_weight)
            self.estimators_, weights, errors = self._boost(call.ops, learner, n_rounds)
            self.estimator_weights_, self.estimator_errors_ = map(
                call.home.receive, (weights, errors)
            )
        return self

    def predict(self, X: Any) -> Array:
        """(n,) the class with the heaviest vote; of equals, the first."""
        return self._last(X, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """(n, classes) in proportion to exp(the class's vote), which is what SAMME estimates."""
        return self._last(X, lambda *tally: self._report(*tally, "posterior"))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, which do not underflow."""
        return self._last(X, lambda *tally: self._report(*tally, "log_posterior"))

    def decision_function(self, X: Any) -> Array:
        """(n, classes) mean votes, +1 for and -1 / (classes - 1) against; for two classes their gap."""
        return self._last(X, self._decisions)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return self._each(X, self._labels)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return self._each(X, lambda *tally: self._report(*tally, "posterior"))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return self._each(X, self._decisions)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        return (self._accuracy(predicted, y, sample_weight) for predicted in self.staged_predict(X))

    @property
    def feature_importances_(self) -> Array:
        """(d,) the mean of the rounds' own, by their weights."""
        self._check_fitted()
        each = [to_host(model.feature_importances_) for model in self.estimators_]
        mean = np.average(each, axis=0, weights=to_host(self.estimator_weights_)[: len(each)])
        return Home.of(self.estimator_weights_).receive(mean)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        return True  # also before there are any rounds to count

    def _as_matrix(self, X: Any) -> Matrix:
        features = getattr(self.estimator, "categorical_features", None)
        return as_input(
            X, self.categorical_features is not None or (features is not None and self._is_ours())
        )

    def _is_ours(self) -> bool:
        return self.estimator is None or type(self.estimator) in (
            DecisionTreeClassifier,
            C45Classifier,
        )

    def _shares_one_sort(self) -> bool:
        return (
            isinstance(self.estimator_, TreeClassifier)
            and self._is_ours()
            and getattr(self.estimator_, "class_weight", None) is None
        )

    def _base(self) -> Any:
        if self.estimator is not None and not (
            hasattr(self.estimator, "fit") and has_fit_parameter(self.estimator, "sample_weight")
        ):
            raise ValueError(
                f"{type(self.estimator).__name__} doesn't support sample_weight; estimator must be "
                "a classifier whose fit takes it."
            )
        base = (
            DecisionTreeClassifier(max_depth=1) if self.estimator is None else clone(self.estimator)
        )
        for name in ("categorical_features", "backend"):
            if (
                getattr(self, name) is not None
                and isinstance(base, Estimator)
                and hasattr(base, name)
            ):
                setattr(base, name, getattr(self, name))
        if self.categorical_features is not None and not (
            isinstance(base, Estimator) and hasattr(base, "categorical_features")
        ):
            raise ValueError(
                f"categorical_features has no effect with {type(base).__name__}; drop it."
            )
        return base

    def _seeds(self) -> Callable[[], dict[str, int]]:
        """A source of new values for the base's `random_state` parameters."""
        names = sorted(
            name for name in self.estimator_.get_params() if name.split("__")[-1] == "random_state"
        )
        random = checks.as_random(self.random_state)
        draw = random.integers if isinstance(random, np.random.Generator) else random.randint
        return lambda: {name: int(draw(2**31 - 1)) for name in names}

    def _tree_learner(self, call: Call, X: Any, y: Any, sample_weight: Any) -> _Learner:
        ops, prepared, seeds = call.ops, clone(self.estimator_), self._seeds()
        prepared._check_columns(X, call.X, reset=True)
        data, (weights, unit) = prepared._training(call, y, sample_weight)
        data.is_shared = True
        weights = data.per_row(np.ones(data.n_given)) if weights is None else weights
        unit *= float(ops.xp.sum(weights))  # C4.5 counts weight as cases

        def fit(weights: Array) -> tuple[Any, Array]:
            tree = copy.copy(prepared)
            vars(tree).update(seeds(), _copies={})
            tree._grow(data, Weights(weights, unit))
            walker = tree._walker(ops)
            return tree, walker.winners(data.block, walker.stops(data.block))

        return _Learner(data.targets, weights, fit)

    def _other_learner(
        self, ops: Backend, X: Any, labels: HostArray, codes: HostArray, sample_weight: Any
    ) -> _Learner:
        weights, _ = checks.in_units(checks.as_sample_weight(sample_weight, len(labels)))
        X, seeds = self._for_other(X), self._seeds()

        def fit(weights: Array) -> tuple[Any, Array]:
            model = clone(self.estimator_).set_params(**seeds())
            model.fit(X, labels, sample_weight=np.array(ops.to_host(weights), np.float64))
            return model, self._ballot(ops, model, X)

        return _Learner(
            move(ops, codes),
            move(ops, np.ones(len(labels)) if weights is None else weights, ops.wide),
            fit,
        )

    def _for_other(self, X: Any) -> Any:
        """Other libraries' classifiers take host arrays."""
        return to_host(X) if is_array(X) and not isinstance(self.estimator_, Estimator) else X

    def _ballot(self, ops: Backend, model: Any, X: Any) -> Array:
        predicted = to_host(model.predict(X)).reshape(-1)
        codes = pd.Index(self._classes).get_indexer(predicted)
        if codes.min() < 0:
            raise ValueError(
                f"{type(model).__name__} predicts {predicted[codes.argmin()]!r}, which is no class; "
                "estimator must be a classifier."
            )
        return move(ops, codes, ops.xp.int32)

    def _boost(
        self, ops: Backend, learner: _Learner, n_rounds: int
    ) -> tuple[list[Any], HostArray, HostArray]:
        models, votes, errors = list[Any](), np.zeros(n_rounds), np.ones(n_rounds)
        k, weights = self.n_classes_, _normalized(ops, learner.weights)
        with Progress("Boosting rounds", n_rounds) as progress:
            for done in range(n_rounds):
                model, predicted = learner.fit(weights)
                is_right, share = _judged(ops, predicted, learner.labels, weights)
                error = float(share)
                if error > 0 and error >= 1 - 1 / k - tie_margin(ops):
                    break
                models.append(model)
                odds = (1 - error) / error * (k - 1) if error else None
                votes[done], errors[done] = (
                    self.learning_rate * math.log(odds) if odds else 1,
                    error,
                )
                if not error:
                    break
                # Lowering the rows that are right, unlike raising the others, cannot overflow.
                weights = _reweighted(
                    ops, weights, is_right, max(math.exp(-votes[done]), _LIGHTEST**2)
                )
                progress.advance()
        if not models:
            what = "No stump" if self.estimator is None else f"No {type(self.estimator).__name__}"
            raise ValueError(
                f"{what} beats chance on these rows: it is worse than random or the same, with an "
                f"error of {error:.3g}. Use a stronger estimator, such as a deeper tree."
            )
        return models, votes, errors

    def _tallies(self, X: Any) -> Iterator[tuple[Call, Array, float]]:
        """After each round, the (classes, n) votes and their sum for each row.

        Whoever takes one enters the call's scopes first, since a generator must not hold them.
        """
        with self._predicting(X) as call:
            bytes_per_row("joint", call.X.shape[0], self.n_classes_)
            ballot = self._tree_ballots(call) if self._shares_one_sort() else None
            votes, total = call.ops.full((self.n_classes_, 1), 0, call.ops.wide), 0.0
        for model, weight in zip(
            self.estimators_, to_host(self.estimator_weights_).tolist(), strict=False
        ):
            with call.home.ops.scope(), call.ops.scope():
                cast = (
                    ballot(model) if ballot else self._ballot(call.ops, model, self._for_other(X))
                )
                votes, total = _voted(call.ops, votes, cast, weight), total + weight
            yield call, votes, total

    def _tree_ballots(self, call: Call) -> Callable[[Any], Array]:
        ops = call.ops
        rows = Rows(ops, self.estimators_[0]._columns.matrix(call.X), unchecked=True)
        rows.map(lambda ops, block: survey(ops, block, any_size=True))

        def ballot(tree: Any) -> Array:
            def of_block(ops: Backend, block: Block) -> Array:
                return walker.winners(block, walker.stops(block))

            walker = tree._walker(ops)
            return rows.collect(Home(ops, ops.wide, ops.index), of_block)

        return ballot

    def _each(self, X: Any, answer: Callable[[Call, Array, float], Array]) -> Iterator[Array]:
        return (self._answered(answer, *tally) for tally in self._tallies(X))

    def _last(self, X: Any, answer: Callable[[Call, Array, float], Array]) -> Array:
        return self._answered(answer, *deque(self._tallies(X), maxlen=1)[0])

    def _answered(
        self, answer: Callable[[Call, Array, float], Array], call: Call, votes: Array, total: float
    ) -> Array:
        with call.home.ops.scope(), call.ops.scope():
            return answer(call, votes, total)

    def _labels(self, call: Call, votes: Array, total: float) -> Array:
        return labels_at(call.home, self._classes, self._report(call, votes, total, "best"))

    def _report(self, call: Call, votes: Array, total: float, report: Report) -> Array:
        ops = call.ops
        if len(self.estimators_) == 1 and not to_host(self.estimator_errors_)[0]:
            votes = votes * -math.log(_LIGHTEST)  # its weight of 1 stands for an infinite one
        return call.home.receive(
            summarize(ops, ops.contiguous(votes.T), report=report, dtype=ops.wide)
        )

    def _decisions(self, call: Call, votes: Array, total: float) -> Array:
        shares, k = votes.T / total, self.n_classes_
        if k == 2:
            return call.home.receive(2 * (shares[:, 1] - shares[:, 0]))
        return call.home.receive((k * shares - 1) / max(k - 1, 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._is_ours()
        return tags


@step
def _judged(ops: Backend, predicted: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Which rows are right, and the others' share of the weight."""
    xp = ops.xp
    is_right = xp.reshape(predicted, (-1,)) == xp.reshape(labels, (-1,))
    return is_right, xp.sum(weights * ops.cast(~is_right, weights.dtype)) / xp.sum(weights)


@step
def _normalized(ops: Backend, weights: Array) -> Array:
    xp = ops.xp
    return xp.where(weights > 0, xp.maximum(weights / xp.sum(weights), _LIGHTEST), 0.0)


@step
def _reweighted(ops: Backend, weights: Array, is_right: Array, factor: float) -> Array:
    return _normalized(ops, weights * ops.xp.maximum(ops.cast(~is_right, weights.dtype), factor))


@step
def _voted(ops: Backend, votes: Array, ballots: Array, weight: float) -> Array:
    chosen = ops.xp.reshape(ballots, (-1,)) == ops.arange(votes.shape[0], ballots.dtype)[:, None]
    return votes + weight * ops.cast(chosen, votes.dtype)
