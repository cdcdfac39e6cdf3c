"""Metrics by name, and how a kernel's keys turn into their distances."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from scipy import sparse

from tenalgos.core.backend import Array, Backend
from tenalgos.core.block import Packed
from tenalgos.core.checks import check_choice
from tenalgos.core.cluster.source import rows_of
from tenalgos.core.matrix import Matrix
from tenalgos.core.source import MatrixSource

# Cosine distance is half the squared distance between unit vectors. Unlike 1 - cos, that does not
# cancel for near-copies. A row of zeros has no direction: it is at distance 1 from every row.
NO_DIRECTION_KEY = 2.0


class Metric(NamedTuple):
    name: str
    p: float

    @property
    def is_cosine(self) -> bool:
        return self.name == "cosine"

    @property
    def takes_root(self) -> bool:
        return self.name == "euclidean"

    def rows(self, ops: Backend, matrix: Matrix, **options: Any) -> MatrixSource:
        """A row source whose blocks the kernels can measure in this metric; see `Rows`."""
        layouts = dict.fromkeys(["may_stay_sparse", "may_be_entries"], self.p in (1, 2))
        return rows_of(ops, matrix, unit_length=self.is_cosine, **layouts | options)

    def distances(self, ops: Backend, keys: Array, directed: Array | None = None) -> Array:
        """`directed` is false for the pairs that the cosine metric finds a row of zeros in."""
        if self.is_cosine:
            return (
                keys if directed is None else ops.xp.where(directed, keys, NO_DIRECTION_KEY)
            ) / 2
        return ops.xp.sqrt(keys) if self.takes_root else keys

    def key_above(self, distance: float) -> float:
        """A key that no pair within `distance` exceeds, whatever the rounding."""
        return self._rounded_key(distance) * (1 + 1e-6)

    def last_key(self, distance: float) -> float:
        """The largest float64 key that is within `distance`."""

        def is_within(key: float) -> bool:
            found = math.sqrt(key) if self.takes_root else key / 2 if self.is_cosine else key
            return found <= distance

        key = self._rounded_key(distance)
        while not is_within(key):
            key = math.nextafter(key, 0)
        while key < math.inf and is_within(following := math.nextafter(key, math.inf)):
            key = following
        return key

    def _rounded_key(self, distance: float) -> float:
        return distance * (distance if self.takes_root else 2 if self.is_cosine else 1)


def has_direction(ops: Backend, rows: Array) -> Array:
    if sparse.issparse(rows):
        return rows.count_nonzero(axis=1) > 0
    return ops.xp.any((rows.data if isinstance(rows, Packed) else rows) != 0, axis=-1)


_EUCLIDEAN = Metric("euclidean", 2.0)
_MANHATTAN = Metric("manhattan", 1.0)
_CHEBYSHEV = Metric("chebyshev", math.inf)
_NAMED: Mapping[str, Metric] = {
    "euclidean": _EUCLIDEAN,
    "l2": _EUCLIDEAN,
    "sqeuclidean": Metric("sqeuclidean", 2.0),
    "cosine": Metric("cosine", 2.0),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "l1": _MANHATTAN,
    "chebyshev": _CHEBYSHEV,
    "infinity": _CHEBYSHEV,
}


def metric_named(name: Any, p: Any = 2, n_features: int = 1) -> Metric:
    """The metric with one of scikit-learn's names; `p` is the order of "minkowski"."""
    if check_choice(name, "metric", [*_NAMED, "minkowski", "p"]) in _NAMED:
        return _NAMED[name]
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0 for the Minkowski metric, not {p!r}.")
    if float(p) < (lowest := math.log10(n_features) / 160):
        raise ValueError(
            f"With {n_features} features, Minkowski distances of order p={p} overflow float64; "
            f"use p above {lowest:.2g}."
        )
    special = (metric for metric in (_EUCLIDEAN, _MANHATTAN, _CHEBYSHEV) if metric.p == p)
    return next(special, Metric("minkowski", float(p)))
