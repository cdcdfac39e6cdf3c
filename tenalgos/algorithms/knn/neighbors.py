"""`NearestNeighbors`, and the part of it that the supervised estimators share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from tenalgos.algorithms.knn.index import BYTES_PER_NEIGHBOR, Index, Searcher
from tenalgos.algorithms.knn.pairs import Pairs, graph_of, merged
from tenalgos.algorithms.knn.radius import within
from tenalgos.algorithms.knn.sharded import Answers, ShardedIndex
from tenalgos.algorithms.knn.stretch import Stretch
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend
from tenalgos.core.block import Block, as_probes
from tenalgos.core.cluster.lazy import layout_of, results_of
from tenalgos.core.cluster.matrix import SplitMatrix, sample_of, viewed, whole
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix
from tenalgos.core.memory import check_result_fits
from tenalgos.core.progress import Progress
from tenalgos.core.rows import probe_bytes
from tenalgos.core.selection import BackendLike, get_backend, is_dask
from tenalgos.core.source import MatrixSource
from tenalgos.core.transfer import Home
from tenalgos.kernels.metric import metric_named
from tenalgos.kernels.nearest import Neighbors


class NeighborSearch(Estimator):
    """Remembers the training rows, and finds the nearest of them."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: Mapping[str, Any] | None

    @by_partition
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The exact nearest training rows of each row of X, nearest first; of equals, the lowest.

        Without X, the neighbours of each training row, itself excepted.

        Returns:
            (m, k) distances and (m, k) row numbers, or only the latter.
        """
        with self._querying(X) as call:
            k = self._checked_k(n_neighbors, X is None, call.X.shape[0])
            return self._map_neighbors(
                call, X is None, k, lambda d, rows: (d, rows) if return_distance else rows
            )

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as an (m, n) SciPy CSR matrix of ones, or with mode="distance" of those."""
        checks.check_choice(mode, "mode", ["connectivity", "distance"])
        with self._querying(X) as call:
            k = self._checked_k(n_neighbors, X is None, call.X.shape[0])
            on_host = call._replace(home=Home.of(None))
            distances, rows = self._map_neighbors(on_host, X is None, k, lambda *found: found)
        found = Pairs(np.arange(len(rows)), np.full(len(rows), k), distances.ravel(), rows.ravel())
        return graph_of([found], self.n_samples_fit_, mode)

    def _remember(self, call: Call) -> None:
        """Check the parameters and the training rows, and keep a reference to the rows."""
        checks.check_count(self.n_neighbors, "n_neighbors")
        checks.check_choice(self.algorithm, "algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
        options = dict(self.metric_params or {})
        if set(options) - ({"p", "w"} if self.metric in ("minkowski", "p") else {"p"}):
            raise ValueError(
                f"metric_params takes 'p' and 'w' for the Minkowski metric, not {list(options)} "
                f"for {self.metric!r}."
            )
        self._metric = metric_named(self.metric, options.get("p", self.p), self.n_features_in_)
        weights = options.get("w")
        self._stretch = (
            None if weights is None else Stretch.of(weights, self._metric.p, sample_of(call.X))
        )
        self._fit_X = self._stretched(call.X)
        self.n_samples_fit_ = call.X.shape[0]
        self.effective_metric_ = self._metric.name if self._stretch is None else "minkowski"
        has_order = self.effective_metric_ == "minkowski"
        self.effective_metric_params_ = options | {"p": self._metric.p} if has_order else options
        self._index(call.ops)

    def _stretched(self, matrix: Matrix) -> Matrix:
        return matrix if self._stretch is None else viewed(self._stretch.apply, matrix)

    def _index(self, ops: Backend) -> Any:
        if isinstance(self._fit_X, Answers):
            return self._fit_X
        kind: Any = ShardedIndex if isinstance(self._fit_X, SplitMatrix) else Index
        return self._on_device(ops, "_fit_X", lambda matrix: kind(ops, matrix, self._metric))

    def _is_lazy(self, X: Any) -> bool:
        return is_dask(X) or (X is None and isinstance(getattr(self, "_fit_X", None), SplitMatrix))

    def _lazily(self, method: str, X: Any, options: dict[str, Any]) -> Any:
        """Each partition of queries visits all shards; then the method runs on what it found."""
        if not isinstance(self._fit_X, SplitMatrix):
            return super()._lazily(method, X, options)
        parts, lengths, row = self._fit_X.layout() if X is None else layout_of(X)
        k = self._checked_k(options.get("n_neighbors"), X is None, n_queries=1) + (X is None)
        search = self._for_workers("_search_in", row, _fit_X=None, _codes=None, _targets=None)
        found = self._index(get_backend(self.backend, row)).search_lazily(parts, search, k)
        own_rows = np.cumsum([0, *lengths[:-1]]).tolist() if X is None else [None] * len(parts)
        answer = partial(self._for_workers("_answer_from", row, _fit_X=None), method, options)
        example = self._example(method, row, options)
        return results_of(answer, example, lengths, parts, found, own_rows)

    def _search_in(self, index: Index, X: Any, k: int) -> Any:
        with self._querying(X) as call:
            return self._queries(call, index, BYTES_PER_NEIGHBOR * k).collect(
                Home(call.ops, call.ops.wide, call.ops.index),
                lambda ops, block: index.search(as_probes(ops, block), k),
            )

    def _answer_from(
        self, method: str, options: dict[str, Any], X: Any, found: Neighbors, own_row: int | None
    ) -> Any:
        answers = Answers(get_backend(self.backend, X), self._metric, found, own_row)
        return getattr(self._with(_fit_X=answers), method)(X, **options)

    @contextmanager
    def _querying(self, X: Any) -> Iterator[Call]:
        """`_predicting`, with the training rows as the queries if X is None."""
        self._check_fitted()
        with self._running(X, whole(self._fit_X)) if X is None else self._predicting(X) as call:
            yield call if X is None else call._replace(X=self._stretched(call.X))

    def _checked_k(self, n_neighbors: int | None, without_self: bool, n_queries: int) -> int:
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        k = checks.check_count(asked, "n_neighbors")
        most = self.n_samples_fit_ - without_self
        if k > most:
            raise ValueError(
                f"n_neighbors={k} exceeds the {most} {'other ' * without_self}training rows "
                f"(n_samples_fit = {self.n_samples_fit_}); use at most {most}."
            )
        check_result_fits(
            16 * k * n_queries, "The neighbours", "lower n_neighbors or pass fewer rows"
        )
        return k

    def _queries(self, call: Call, index: Searcher, result_bytes: int) -> MatrixSource:
        may_stay = index.takes_sparse and sparse.issparse(call.X)
        if not may_stay:
            result_bytes += probe_bytes(call.X, index.takes_packed)
        options = {"may_stay_sparse": may_stay, "may_be_entries": index.takes_packed, "once": True}
        return self._metric.rows(call.ops, call.X, result_bytes=result_bytes, **options)

    def _map_neighbors(
        self,
        call: Call,
        without_self: bool,
        k: int,
        use: Callable[[Array, Array], Any],
        extra: int = 0,
    ) -> Any:
        """`use(distances, rows)` on each block of queries, which needs `extra` bytes a row."""
        index = self._index(call.ops)
        queries = self._queries(call, index, BYTES_PER_NEIGHBOR * k + extra)
        with Progress("Searching", len(queries)) as progress:

            def of_block(ops: Backend, block: Block) -> Any:
                result = use(*index.nearest(block, k, without_self))
                progress.advance()
                return result

            return queries.collect(call.home, of_block)


class NearestNeighbors(NeighborSearch):
    """Exact nearest neighbours, with scikit-learn's interface.

    The model refers to the training array and does not copy it: refit after changing it.

    Args:
        n_neighbors: The default k.
        radius: The default radius.
        metric: "minkowski", "euclidean", "sqeuclidean", "cosine", "manhattan" or "chebyshev".
        p: The order of the Minkowski metric.
        metric_params: May hold "p", and "w", a weight for each feature of the Minkowski metric.
        algorithm, leaf_size, n_jobs: Accepted and without effect; the backend picks the method.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [10]]).kneighbors([[2]])
    (array([[1., 2.]]), array([[1, 0]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: BackendLike = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Remember the (n, d) rows of X; y is ignored."""
        with self._fitting(X) as call:
            self._remember(call)
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The training rows at most `radius` from each row of X; nearest first if `sort_results`.

        Returns:
            Two NumPy object arrays that hold an array of distances and of row numbers for each
            query, or only the latter.
        """
        parts = self._within(X, radius, sort_results)
        n_queries = sum(len(part.queries) for part in parts)
        distances, rows = np.empty(n_queries, object), np.empty(n_queries, object)
        for part in parts:
            rows[part.queries] = part.split(part.rows)
            if return_distance:
                distances[part.queries] = part.split(part.distances)
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as an (m, n) SciPy CSR matrix of ones, or of distances."""
        checks.check_choice(mode, "mode", ["connectivity", "distance"])
        return graph_of(self._within(X, radius, sort_results), self.n_samples_fit_, mode)

    def _within(self, X: Any, radius: float | None, sort: bool) -> list[Pairs]:
        """Parts that have, among them, one run for each query."""
        reach = checks.check_non_negative(self.radius if radius is None else radius, "radius")
        with self._querying(X) as call:
            index = self._index(call.ops)
            find = index.within if isinstance(index, ShardedIndex) else partial(within, index)

            def of_block(ops: Backend, queries: Block) -> list[Pairs]:
                parts = find(queries, reach, X is None)
                is_scattered = sum(len(part.queries) for part in parts) > queries.length
                return [merged(parts)] if is_scattered else parts

            found = list(chain.from_iterable(self._queries(call, index, 0).map(of_block)))
        if sort:
            for part in found:
                part.sort()
        return found
