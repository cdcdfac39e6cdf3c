"""The plane in which rows of many features are drawn."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from tenalgos.core.backend import HostArray
from tenalgos.core.matrix import Matrix


class Projection(NamedTuple):
    origin: HostArray  # (d,)
    directions: HostArray  # (d, 2), or (1, 1) for one feature
    shares: HostArray | None  # of the variance along each, unless they are the features

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        """One or two features as they are; of more, the first two principal components."""
        n, d = rows.shape
        if d <= 2:
            return cls(np.zeros(d), np.eye(d), None)
        mean = rows.mean(axis=0)
        rows, rest = (rows, mean) if sparse.issparse(rows) else (rows - mean, 0 * mean)
        total = max((rows * rows).sum() - n * rest @ rest, 0) or 1

        def spread(vector: HostArray) -> HostArray:
            """The identity is added because ARPACK fails on zeros, which equal rows give."""
            return rows.T @ (rows @ vector - rest @ vector) / total + vector  # type: ignore[no-any-return]

        start = np.random.default_rng(0).standard_normal(d)
        values, vectors = eigsh(LinearOperator((d, d), spread, dtype=float), 2, v0=start, tol=1e-9)
        vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), [0, 1]])
        return cls(mean, vectors[:, ::-1], np.clip(values[::-1] - 1, 0, 1))

    def points(self, rows: Matrix) -> HostArray:
        return rows @ self.directions - self.origin @ self.directions  # type: ignore[no-any-return]

    def covariances(self, given: HostArray) -> HostArray:
        """(m, 2, 2), from (m, d, d) matrices or (m, d) diagonals."""
        across = self.directions.T
        return (across @ given if given.ndim == 3 else across * given[:, None]) @ self.directions  # type: ignore[no-any-return]

    def titles(self, names: Sequence[str]) -> list[list[str]]:
        """The lines of each axis's title."""
        if self.shares is None:
            return [[name] for name in names]
        return [
            [f"Principal component {number} ({100 * share:.3g}% of the variance)"]
            + [f"mostly {names[at]}" for at in np.flatnonzero(direction**2 > 0.6).tolist()]
            for number, share, direction in zip((1, 2), self.shares, self.directions.T, strict=True)
        ]
