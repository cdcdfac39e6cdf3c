"""The `KMeans` estimator."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.kmeans.lloyd import Clustering, assign, lloyd
from tenalgos.algorithms.kmeans.minibatch import Past, absorb, past_of
from tenalgos.algorithms.kmeans.starts import STARTS
from tenalgos.algorithms.pairwise import distances_between
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block, unit_vectors
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix, float_type
from tenalgos.core.memory import check_result_fits
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike, is_dask
from tenalgos.core.source import MatrixSource, PerBlock
from tenalgos.core.weights import as_sample_weight, in_units
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.either_layout import nearest_center
from tenalgos.kernels.metric import Metric, has_direction, metric_named

_EQUAL_INERTIA = 1 - 1e-9  # of starts that reach one clustering, the first is kept on any backend


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means clustering, with scikit-learn's interface.

    Args:
        n_clusters: The number of centres, k.
        init: "k-means++", "k-means||", "random", a (k, d) array, or a function
            `init(X, n_clusters, random_state)` that returns one.
            On Dask input, "k-means++" runs as "k-means||".
        n_init: How many starts to try. "auto" is 10 for "random" and functions, else 1.
        max_iter: The most iterations from one start.
        tol: Stop once the centres' squared moves add up to at most this share of the mean variance
            of the features.
        verbose: Show progress bars even on a short fit, or outside a terminal.
        random_state: A seed, `RandomState` or `Generator`.
        copy_x, algorithm: Accepted and without effect: the input is never changed, and Lloyd's
            and Elkan's algorithms give the same result.
        metric: "euclidean", or "cosine" to cluster by direction.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        cluster_centers_: (k, d).
        labels_: (n,) the exact nearest centre of each row; of equals, the lowest.
        inertia_: The weighted sum of squared distances to those centres, or of cosine distances.
        inertias_: (n_iter_ + 1,) in NumPy: the inertia of the best start, and after each iteration.
        n_iter_: Iterations run from the best start.
        converged_: False if `max_iter` ended that run.

    >>> KMeans(2, random_state=0).fit([[0], [1], [10], [11]]).inertia_
    1.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | checks.Random | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        backend: BackendLike = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the (n, d) rows of X. A row of weight 2 counts as two rows; y is ignored."""
        with self._fitting(X) as call:
            k = checks.check_groups(self.n_clusters, "n_clusters", call.X.shape[0])
            self._metric = self._checked_metric()
            rows = self._rows(call.ops, call.X)
            weights = _Weights.of(rows, call.X, sample_weight)
            best = self._best_of_starts(call, X, rows, weights.by_block)
            self._keep(call, rows, weights, best)
            self._past = past_of(call.ops, best.totals, weights.unit)
        if best.n_filled < k:
            warnings.warn(
                f"Number of distinct clusters ({best.n_filled}) found smaller than n_clusters "
                f"({k}), most likely because X has too few distinct rows; lower n_clusters.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step of mini-batch k-means: each centre moves to the mean of all rows it ever had.

        The first call starts the centres from its batch. `labels_` and `inertia_` are the batch's.
        """
        is_first = not self.__sklearn_is_fitted__()
        with self._fitting(X, reset=is_first) as call:
            ops, self._metric = call.ops, self._checked_metric()
            rows = self._rows(ops, call.X)
            weights = _Weights.of(rows, call.X, sample_weight)
            if is_first:
                if isinstance(self.init, str):
                    checks.check_groups(self.n_clusters, "n_clusters", rows.n_rows)
                centers = self._best_of_starts(call, X, rows, weights.by_block, moves=False).centers
                self._past, self.n_iter_ = Past.none(*centers.shape), 0
            else:
                centers = self._centers(ops)
                if call.home.holds_float64:
                    centers = ops.cast(centers, ops.xp.result_type(centers.dtype, rows.dtype))
                if self.n_clusters != centers.shape[0]:
                    raise ValueError(
                        f"n_clusters is {self.n_clusters!r}, and partial_fit goes on with "
                        f"{centers.shape[0]} centres; call fit or clone the model to start afresh."
                    )
            found, self._past = absorb(rows, weights.by_block, weights.unit, centers, self._past)
            self._keep(call, rows, weights, found._replace(n_iter=self.n_iter_ + 1))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) the exact nearest centre of each row."""
        with self._predicting(X) as (ops, matrix, home):
            rows = self._rows(ops, matrix, once=True)
            centers = self._centers(ops)
            centers = unit_vectors(ops, centers) if rows.unit_length else centers
            return rows.collect(
                home, lambda ops, b: _label_undirected(ops, b, nearest_center(ops, b, centers))
            )

    @by_partition
    def transform(self, X: Any) -> Array:
        """(n, k) distances from each row to each centre."""
        with self._predicting(X) as (ops, matrix, home):
            centers, dtype = self._centers(ops), float_type(ops, matrix, "X")
            n_bytes = matrix.shape[0] * centers.shape[0] * ops.xp.finfo(dtype).bits // 8
            check_result_fits(n_bytes, "The distances to all centres", "pass fewer rows at a time")
            return distances_between(ops, home, matrix, centers, self._metric, dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the fitted centres, so that higher is better."""
        with self._predicting(X, reduces=True) as (ops, matrix, _):
            rows = self._rows(ops, matrix, once=True)
            weights = _Weights.of(rows, matrix, sample_weight)
            squares = ops.xp.sum(assign(rows, weights.by_block, self._centers(ops)).totals.inertia)
            return -weights.inertia(self._metric, float(squares))

    def _rows(self, ops: Backend, matrix: Matrix, once: bool = False) -> MatrixSource:
        return self._metric.rows(ops, matrix, once=once)

    def _checked_metric(self) -> Metric:
        checks.check_choice(self.algorithm, "algorithm", ["lloyd", "elkan"])
        return metric_named(checks.check_choice(self.metric, "metric", ["euclidean", "cosine"]))

    def _keep(self, call: Call, rows: MatrixSource, weights: "_Weights", found: Clustering) -> None:
        self.cluster_centers_ = call.home.receive(found.centers)
        self.labels_ = rows.collect(call.home, _label_undirected, found.labels)
        self.inertias_ = np.array([weights.inertia(self._metric, s) for s in found.inertias])
        self.inertia_ = float(self.inertias_[-1])
        self.n_iter_, self.converged_ = found.n_iter, found.converged
        self._n_features_out = found.centers.shape[0]

    def _best_of_starts(
        self, call: Call, X: Any, rows: MatrixSource, weights: PerBlock | None, moves: bool = True
    ) -> Clustering:
        max_iter = checks.check_count(self.max_iter, "max_iter") * moves
        tol = checks.check_non_negative(self.tol, "tol")
        if weights is not None and not rows.reduce(lambda ops, _, w: ops.xp.sum(w), weights) > 0:
            raise ValueError("Every weighted row of X is zero, so the cosine metric is undefined.")
        random = checks.as_random(self.random_state)
        # Labels are exact against the centres as the caller gets them, so it must hold their type.
        dtype = rows.dtype if call.home.holds_float64 else call.ops.xp.float32
        best = None
        for _ in range(self._n_starts()):
            start = call.ops.cast(
                self._start(call, X if rows.is_remote else call.X, rows, weights, random), dtype
            )
            found = lloyd(rows, weights, start, max_iter, tol, bool(self.verbose))
            if best is None or found.inertias[-1] < _EQUAL_INERTIA * best.inertias[-1]:
                best = found
        assert best is not None
        return best

    def _n_starts(self) -> int:
        asked = None if self.n_init == "auto" else checks.check_count(self.n_init, "n_init")
        if isinstance(self.init, str):
            return asked or (10 if self.init == "random" else 1)
        return (asked or 10) if callable(self.init) else 1

    def _start(
        self, call: Call, X: Any, rows: MatrixSource, weights: PerBlock | None, random: Any
    ) -> Array:
        k = checks.check_count(self.n_clusters, "n_clusters")
        if isinstance(self.init, str):
            start = STARTS[checks.check_choice(self.init, "init", STARTS)]
            return start(rows, weights, k, random, bool(self.verbose))
        given = self.init(X, k, random_state=random) if callable(self.init) else self.init
        centers = self._checked_centers(call.ops, given, "init", k)
        if not call.ops.xp.all(call.ops.xp.isfinite(call.ops.cast(centers, rows.dtype))):
            raise ValueError("init has values too large for the float32 of X; rescale them.")
        return unit_vectors(call.ops, centers) if rows.unit_length else centers

    def _centers(self, ops: Backend) -> Array:
        def prepare(centers: Array) -> Array:
            return self._checked_centers(ops, centers, "cluster_centers_", None)

        return self._on_device(ops, "cluster_centers_", prepare)

    def _checked_centers(self, ops: Backend, given: Any, name: str, k: int | None) -> Array:
        given = checks.as_matrix(given, name)
        shape = k or given.shape[0], self.n_features_in_
        if tuple(given.shape) != shape:
            raise ValueError(
                f"The shape of {name} is {tuple(given.shape)}; it must be "
                f"(n_clusters, n_features) = {shape}."
            )
        centers = Rows(ops, given, name, once=True).take(np.arange(shape[0]))
        if self._metric.is_cosine and k and not ops.xp.all(has_direction(ops, centers)):
            raise ValueError(f"A row of {name} is zero; the cosine metric needs a direction.")
        return centers

    def __getstate__(self) -> dict[str, Any]:
        """Labels that lie on a cluster stay there."""
        is_remote = is_dask(getattr(self, "labels_", None))
        return Estimator.__getstate__(self._with(labels_=None) if is_remote else self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _Weights(NamedTuple):
    by_block: PerBlock | None  # in units
    unit: float
    undirected: float  # taken from rows of zeros, which have no direction

    @classmethod
    def of(cls, rows: MatrixSource, matrix: Matrix, sample_weight: Any) -> Self:
        given, unit = in_units(as_sample_weight(sample_weight, matrix))
        by_block = None if given is None else rows.split(given)
        if not rows.unit_length:
            return cls(by_block, unit, 0.0)
        kept, dropped = rows.map_and_add(_split_undirected, by_block)
        return cls(kept, unit, float(dropped))

    def inertia(self, metric: Metric, squares: float) -> float:
        return self.unit * (squares / 2 + self.undirected if metric.is_cosine else squares)


@step
def _split_undirected(ops: Backend, block: Block, weights: Array | None) -> tuple[Array, Array]:
    weights = row_weights(ops, block, weights)
    kept = ops.xp.where(block.scale == 0, 0.0, weights)
    return kept, ops.xp.sum(weights - kept)


@step
def _label_undirected(ops: Backend, block: Block, labels: Array) -> Array:
    """A row with no direction is equally far from all centres, so it goes to the first."""
    return labels if block.scale is None else ops.xp.where(block.scale == 0, 0, labels)
