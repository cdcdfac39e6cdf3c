"""The `AdaBoostClassifier` estimator."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from tenalgos.algorithms.adaboost.bases import AnyClassifier, Examples, OwnTree, Seeds
from tenalgos.algorithms.adaboost.samme import LIGHTEST, boost, with_ballots
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.algorithms.trees import DecisionTreeClassifier
from tenalgos.algorithms.trees.base import TreeEstimator
from tenalgos.algorithms.trees.columns import as_input
from tenalgos.core import checks
from tenalgos.core.backend import Array
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix, is_large, slice_rows
from tenalgos.core.memory import within_limit
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import Classifier, as_labels, encode_labels, labels_at, labels_for
from tenalgos.core.transfer import Home, to_host
from tenalgos.kernels.posterior import Report, summarize

type _Answer = Report | Literal["decision"]


class _Tally(NamedTuple):
    call: Call
    votes: Array  # (classes, n)
    total: float  # of each row's votes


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

    _fits_partitions = False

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
            if not 0 < (rate := checks.check_amount(self.learning_rate, "learning_rate")) <= 1e6:
                raise ValueError(f"learning_rate must be above 0 and at most 1e6, not {rate:g}.")
            labels = as_labels(y, call.X.shape[0])
            self._classes, codes = encode_labels(labels)
            self.classes_ = labels_for(call.home, self._classes)
            self.n_classes_ = len(self._classes)
            self.estimator_ = self._checked_estimator()
            learner = self._base().learner(
                call, Examples(X, y, sample_weight, labels, codes), self._seeds()
            )
            self.estimators_, *figures = boost(call.ops, learner, self.n_classes_, n_rounds, rate)
            if not self.estimators_:
                is_stump = getattr(self.estimator_, "max_depth", None) == 1
                raise ValueError(
                    f"No {'stump' if is_stump else type(self.estimator_).__name__} beats chance on "
                    "these rows: it is as good as or worse than random. Use a stronger estimator, "
                    "such as a deeper tree."
                )
            self.estimator_weights_, self.estimator_errors_ = map(call.home.receive, figures)
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) the class with the heaviest vote; of equals, the first."""
        return self._last(X, "best")

    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """(n, classes) in proportion to exp(the class's vote), which is what SAMME estimates."""
        return self._last(X, "posterior")

    @by_partition
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, which do not underflow."""
        return self._last(X, "log_posterior")

    @by_partition
    def decision_function(self, X: Any) -> Array:
        """(n, classes) mean votes, 1 for and -1 / (classes - 1) against; of two, their gap."""
        return self._last(X, "decision")

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._answer(tally, "best") for tally in self._tallies(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return (self._answer(tally, "posterior") for tally in self._tallies(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return (self._answer(tally, "decision") for tally in self._tallies(X))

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
        own = self.estimator.categorical_features if OwnTree.suits(self.estimator) else None
        return as_input(X, self.categorical_features is not None or own is not None)

    def _checked_estimator(self) -> Any:
        given = DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator
        if not (hasattr(given, "fit") and has_fit_parameter(given, "sample_weight")):
            raise ValueError(
                f"{type(given).__name__} doesn't support sample_weight; estimator must be a "
                "classifier whose fit takes it."
            )
        base = clone(given)
        if self.categorical_features is not None:
            base.set_params(categorical_features=self.categorical_features)
        if self.backend is not None and isinstance(base, Estimator):
            base.set_params(backend=self.backend)
        return base

    def _base(self) -> OwnTree | AnyClassifier:
        base = self.estimator_
        return OwnTree(base) if OwnTree.suits(base) else AnyClassifier(base, self._classes)

    def _seeds(self) -> Seeds:
        names = sorted(
            n for n in self.estimator_.get_params() if n.split("__")[-1] == "random_state"
        )
        random = checks.as_random(self.random_state)
        draw = random.integers if isinstance(random, np.random.Generator) else random.randint
        return lambda: {name: int(draw(2**31 - 1)) for name in names}

    def _tallies(self, X: Any, first_row: int = 0) -> Iterator[_Tally]:
        """One after each round. No backend's scope is held while the caller has control."""
        with self._predicting(X) as call:
            bytes_per_row("joint", call.X.shape[0], self.n_classes_)
            ballots = self._base().ballots(call, X, self.estimators_, first_row)
            votes, total = call.ops.full((self.n_classes_, 1), 0, call.ops.wide), 0.0
        weights = to_host(self.estimator_weights_)[: len(self.estimators_)].tolist()
        for i, weight in enumerate(weights):
            with call.home.ops.scope(), call.ops.scope():
                votes, total = with_ballots(call.ops, votes, ballots(i), weight), total + weight
            yield _Tally(call, votes, total)

    def _last(self, X: Any, answer: _Answer) -> Array:
        """Large input goes through all rounds a part at a time."""

        def of_rows(rows: Any, first_row: int) -> Array:
            return self._answer(deque(self._tallies(rows, first_row), maxlen=1).pop(), answer)

        if not is_large(X):
            return of_rows(X, 0)
        with self._predicting(X) as (ops, _, home):
            (n, d), k = X.shape, self.n_classes_
            bytes_per_row("best" if answer == "best" else "joint", n, k)
        size = max(within_limit(ops.block_bytes, share=1 / 4) // (8 * d + 32 * k), 1)
        parts = (of_rows(slice_rows(X, at, min(at + size, n)), at) for at in range(0, n, size))
        return home.assemble(parts, n)

    def _answer(self, tally: _Tally, answer: _Answer) -> Array:
        (ops, _, home), k = tally.call, self.n_classes_
        with home.ops.scope(), ops.scope():
            votes = ops.contiguous(tally.votes.T)
            if answer == "decision":
                means = (k * votes / tally.total - 1) / max(k - 1, 1)
                return home.receive(means[:, 1] - means[:, 0] if k == 2 else means)
            if not to_host(self.estimator_errors_)[0]:
                votes = votes * -math.log(LIGHTEST)  # its weight of 1 stands for an infinite one
            result = home.receive(summarize(ops, votes, report=answer, dtype=ops.wide))
            return labels_at(home, self._classes, result) if answer == "best" else result

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.estimator is None or isinstance(
            self.estimator, TreeEstimator
        )
        return tags
