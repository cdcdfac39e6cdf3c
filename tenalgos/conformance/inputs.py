"""Rows and queries on which fast distance code goes wrong. No size is a multiple of a tile."""

from collections.abc import Callable

import numpy as np

from tenalgos.conformance.case import has_float64, held
from tenalgos.core.backend import Backend, HostArray

N_ROWS, N_QUERIES = 403, 101
_N = N_ROWS + N_QUERIES
Random = np.random.Generator


def _plain(random: Random) -> HostArray:
    """Noise, in which the first and last rows are certain to be some query's nearest."""
    values = random.normal(size=(_N, 37))
    values[[N_ROWS, -1]] = values[[0, N_ROWS - 1]] + 0.5 * values[[N_ROWS, -1]]
    return values


def _two_far_groups(random: Random) -> HostArray:
    """Centring does not help here."""
    return random.normal(random.choice([-1000.0, 1000.0], (_N, 1)), 0.01, (_N, 20))


def _near_copies(random: Random) -> HostArray:
    """Unit vectors that the ten-bit mantissa of tensor cores cannot tell apart."""
    groups = random.normal(size=(24, 128)) / np.sqrt(128)
    copies = groups[np.arange(_N) % 24] + 0.02 * random.normal(size=(_N, 128)) / np.sqrt(128)
    return copies / np.linalg.norm(copies, axis=1, keepdims=True)  # type: ignore[no-any-return]


def _outliers(random: Random) -> HostArray:
    """A few rows and queries whose squares overflow float32."""
    values = random.normal(size=(_N, 20))
    values[[3, 4, 200, -1, -2]] *= 3e19
    values[5, 0], values[-3, 0] = 2e19, 6e18  # one overflows, and the other just does not
    return values


def _long_tail(random: Random) -> HostArray:
    """Some rows lie along one axis, at every distance up to and past the range of float16."""
    values = random.normal(size=(_N, 20))
    values[::3, 0] = 10 ** random.uniform(2, 4, _N // 3)
    return values


def _mirrored(random: Random) -> HostArray:
    """Rows that permute one another, queried near the diagonal: ties up to summation order."""
    values = random.permuted(np.tile(random.normal(size=20), (_N, 1)), axis=1)
    values[N_ROWS:] = random.normal(size=(N_QUERIES, 1))
    return values


type _Maker = Callable[[Random], HostArray]
_INPUTS: dict[str, tuple[_Maker, str]] = {
    "plain": (_plain, "float32"),
    "plain64": (_plain, "float64"),
    "offset": (lambda r: r.normal(size=(_N, 20)) + 3000, "float32"),
    "offset64": (lambda r: r.normal(size=(_N, 20)) + 1.7e9, "float64"),
    "two_far_groups": (_two_far_groups, "float32"),
    "near_copies": (_near_copies, "float32"),
    "grid": (lambda r: r.integers(0, 4, (_N, 3)), "float32"),
    "decimal_grid64": (lambda r: r.integers(0, 4, (_N, 3)) * 0.1, "float64"),
    "binary": (lambda r: r.random((_N, 20)) < 0.1, "float32"),
    "mirrored64": (_mirrored, "float64"),
    "identical": (lambda r: np.full((_N, 20), 0.3), "float32"),
    "one_feature": (lambda r: r.normal(size=(_N, 1)), "float32"),
    "outliers": (_outliers, "float32"),
    "long_tail": (_long_tail, "float32"),
    "tiny": (lambda r: r.normal(size=(_N, 20)) * 1e-22, "float32"),
    "huge64": (lambda r: r.normal(size=(_N, 20)) * 1e100, "float64"),
    "tiny64": (lambda r: r.normal(size=(_N, 20)) * 1e-100, "float64"),
}
HARD = tuple(_INPUTS)
_BEYOND_FLOAT32 = "outliers", "tiny", "huge64", "tiny64"


def hard_input(ops: Backend, name: str) -> tuple[HostArray, HostArray]:
    """Rows and queries. A device with no float64 gets plain ones where it could not square them."""
    make, dtype = _INPUTS["plain" if name in _BEYOND_FLOAT32 and not has_float64(ops) else name]
    values = held(ops, make(np.random.default_rng(0)).astype(dtype))
    return values[:N_ROWS], values[N_ROWS:]


def wide_rivals(ops: Backend, n_rows: int, dtype: str) -> tuple[HostArray, HostArray]:
    """Rows and queries that strain byte products. Each query has four rows about equally near.

    Some have all cells of one size, and some have just two large cells, which share a word.
    """
    random = np.random.default_rng(0)
    rows, queries = random.normal(size=(n_rows, 131)), random.normal(size=(N_QUERIES, 131))
    queries[::3] = np.sign(queries[::3])
    queries[1::9, [2, 35]] = 9
    rivals = random.choice(n_rows, (4, N_QUERIES), replace=False)
    rows[rivals] = queries + 0.02 * random.normal(size=(4, *queries.shape))
    return held(ops, (rows + 100).astype(dtype)), held(ops, (queries + 100).astype(dtype))


def blobs(ops: Backend, n_rows: int, n_features: int, dtype: str = "float64") -> HostArray:
    """Six overlapping groups."""
    random = np.random.default_rng(1)
    means = random.normal(size=(6, n_features))
    values = means[np.arange(n_rows) % 6] + random.normal(size=(n_rows, n_features))
    return held(ops, values.astype(dtype))
