"""Classification and regression by the k nearest neighbours (Fix and Hodges, 1951)."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tenalgos.algorithms.knn.neighbors import NeighborSearch
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, DType, step
from tenalgos.core.cluster.partitions import fetched
from tenalgos.core.estimator import Call, by_partition
from tenalgos.core.memory import check_result_fits
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import (
    Classifier,
    Regressor,
    as_regression_targets,
    as_targets,
    encode_labels,
    labels_for,
    warn_if_column,
)
from tenalgos.core.transfer import Home, move, to_host
from tenalgos.kernels.primitives import scatter_add


class _WeightedNeighbors(NeighborSearch):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: BackendLike = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def _remember(self, call: Call) -> None:
        self._check_weights()
        super()._remember(call)

    def _example(self, method: str, row: Any, options: dict[str, Any]) -> Any:
        """A caller's function may have no weight for the neighbours of a made-up row."""
        self._check_weights()
        return NeighborSearch._example(self._with(weights="uniform"), method, row, options)

    def _check_weights(self) -> None:
        if self.weights is not None and not callable(self.weights):
            checks.check_choice(self.weights, "weights", ["uniform", "distance"])

    def _map_weighted(
        self,
        call: Call,
        without_self: bool,
        use: Callable[[Array, Array], Any],
        extra: int,
        home: Home,
    ) -> Any:
        """`use(weights, rows)` on the neighbours of each block of queries."""
        self._check_weights()

        def weighted(distances: Array, rows: Array) -> Any:
            if callable(self.weights):
                return use(_own_weights(call, self.weights, distances), rows)
            return use(_weights(call.ops, distances, inverse=self.weights == "distance"), rows)

        k = self._checked_k(None, without_self, n_queries=1)
        return self._map_neighbors(call._replace(home=home), without_self, k, weighted, extra)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KNeighborsClassifier(Classifier, _WeightedNeighbors):
    """Classify by a vote of the k nearest training rows, with scikit-learn's interface.

    A tied vote goes to the class with the nearest member.

    Args:
        n_neighbors: k.
        weights: "uniform"; "distance" for 1 / distance, where exact matches take all the weight;
            or a function from an array of distances to an array of weights.

    The other parameters are those of `NearestNeighbors`.

    >>> KNeighborsClassifier(2).fit([[1], [9]], ["b", "a"]).predict([[2]]).tolist()
    ['b']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Remember the (n, d) rows of X and their labels, (n,) or (n, outputs)."""
        with self._fitting(X) as call:
            labels = as_targets(fetched(call.X, y, "y"), call.X.shape[0])
            warn_if_column(labels)
            self._classes, codes = zip(
                *map(encode_labels, labels.reshape(len(labels), -1).T), strict=True
            )
            self._codes = np.stack(codes)
            self._remember(call)
            self.outputs_2d_ = len(codes) > 1
            classes = [labels_for(call.home, classes) for classes in self._classes]
            self.classes_ = classes if self.outputs_2d_ else classes[0]
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """The winning class for each row of X, or without X for each training row by the others."""
        with self._querying(X) as call:
            winners = self._map_votes(call, X is None, _winners, Home.of(None))
            labels = [classes[codes] for classes, codes in zip(self._classes, winners, strict=True)]
            return labels_for(
                call.home, np.stack(labels, axis=1) if self.outputs_2d_ else labels[0]
            )

    @by_partition
    def predict_proba(self, X: Any) -> Any:
        """(m, classes) shares of the vote, or a list of such arrays for several outputs.

        The winner of a tie is raised by one ulp, so that the largest share is `predict`'s class.
        """
        with self._querying(X) as call:
            n_bytes = 8 * call.X.shape[0] * sum(map(len, self._classes))
            check_result_fits(n_bytes, "The probabilities", "pass fewer rows at a time")
            dtype = call.ops.wide if call.home.holds_float64 else call.ops.xp.float32
            shares = self._map_votes(call, X is None, _shares, call.home, dtype=dtype)
            return list(shares) if self.outputs_2d_ else shares[0]

    def _map_votes(
        self,
        call: Call,
        without_self: bool,
        count: Callable[..., Array],
        home: Home,
        **options: Any,
    ) -> tuple[Array, ...]:
        ops = call.ops
        codes = self._on_device(ops, "_codes", lambda codes: [move(ops, row) for row in codes])
        sizes = [len(classes) for classes in self._classes]

        def each_output(weights: Array, rows: Array) -> tuple[Array, ...]:
            return tuple(
                count(ops, column, weights, rows, n_classes=size, **options)
                for column, size in zip(codes, sizes, strict=True)
            )

        extra = 24 * sum(sizes)
        return self._map_weighted(call, without_self, each_output, extra, home)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(Regressor, _WeightedNeighbors):
    """Predict the weighted mean target of the k nearest training rows.

    The parameters are those of `KNeighborsClassifier`.

    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0]])
    array([15.])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Remember the (n, d) rows of X and their targets, (n,) or (n, outputs)."""
        with self._fitting(X) as call:
            self._targets = as_regression_targets(fetched(call.X, y, "y"), call.X.shape[0]).copy()
            self._remember(call)
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """The prediction for each row of X, or without X for each training row by the others."""
        with self._querying(X) as call:
            ops = call.ops
            targets = self._on_device(ops, "_targets", lambda y: move(ops, y, ops.wide))
            dtype = ops.xp.float32 if self._targets.dtype == np.float32 else ops.wide
            extra = 16 * self.n_neighbors * self._targets[0].size
            return self._map_weighted(
                call,
                X is None,
                lambda w, rows: _means(ops, targets, w, rows, dtype=dtype),
                extra,
                call.home,
            )


@step
def _weights(ops: Backend, distances: Array, *, inverse: bool) -> Array:
    if not inverse:
        return ops.xp.ones_like(distances)
    # Relative to the nearest, weights cannot overflow, and an exact match leaves the rest none.
    nearest = distances[:, :1]
    return ops.xp.where(distances == nearest, 1.0, nearest / distances)


def _own_weights(call: Call, function: Callable[[Array], Array], distances: Array) -> Array:
    with call.home.ops.scope():
        weights = to_host(function(call.home.receive(distances)))
    if weights.shape != distances.shape or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError("The weights function must give each distance a finite weight, 0 or more.")
    if not weights.any(axis=1).all():
        raise ValueError("The weights function gave all neighbours of a row the weight 0.")
    return move(call.ops, weights, call.ops.wide)


def _vote(
    ops: Backend, codes: Array, weights: Array, rows: Array, n_classes: int
) -> tuple[Array, Array]:
    """(m, classes) votes, and the (m, 1) winning classes."""
    xp, n_queries = ops.xp, rows.shape[0]
    classes = xp.reshape(xp.take(codes, xp.reshape(rows, (-1,))), rows.shape)
    bins = xp.reshape(ops.arange(n_queries)[:, None] * n_classes + classes, (-1,))
    votes = scatter_add(ops, bins, xp.reshape(weights, (-1, 1)), n_bins=n_queries * n_classes)[:, 0]
    # argmax takes the first of equals, which is the nearest neighbour in a leading class.
    first = xp.argmax(xp.reshape(xp.take(votes, bins), rows.shape), axis=1, keepdims=True)
    return xp.reshape(votes, (n_queries, n_classes)), xp.take_along_axis(classes, first, axis=1)


@step
def _winners(ops: Backend, codes: Array, weights: Array, rows: Array, *, n_classes: int) -> Array:
    return _vote(ops, codes, weights, rows, n_classes)[1][:, 0]


@step
def _shares(
    ops: Backend, codes: Array, weights: Array, rows: Array, *, n_classes: int, dtype: DType
) -> Array:
    xp = ops.xp
    votes, winners = _vote(ops, codes, weights, rows, n_classes)
    shares = ops.cast(votes / xp.sum(votes, axis=1, keepdims=True), dtype)
    wins = winners == ops.arange(n_classes, winners.dtype)
    runner_up = xp.max(xp.where(wins, 0.0, shares), axis=1, keepdims=True)
    raised = xp.nextafter(runner_up, xp.ones_like(runner_up))
    return xp.where(wins & (shares <= runner_up), raised, shares)


@step
def _means(ops: Backend, targets: Array, weights: Array, rows: Array, *, dtype: DType) -> Array:
    xp = ops.xp
    values = xp.reshape(xp.take(targets, xp.reshape(rows, (-1,)), axis=0), (*rows.shape, -1))
    means = xp.sum(weights[:, :, None] * values, axis=1) / xp.sum(weights, axis=1, keepdims=True)
    return ops.cast(xp.reshape(means, (rows.shape[0], *targets.shape[1:])), dtype)
