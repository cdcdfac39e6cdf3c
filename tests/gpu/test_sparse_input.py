"""CuPy's sparse matrices on their way into estimators, with a fake that SciPy does not know."""

import numpy as np
import pytest
from scipy import sparse

import tenalgos_cupy
from tenalgos import BernoulliNB, MultinomialNB
from tenalgos.core.checks import as_matrix

from .stand_in import stand_in

COUNTS = np.random.default_rng(0).poisson(0.5, (30, 9)).astype(np.float32)
LABELS = np.arange(30) % 3


class DeviceMatrix:
    __module__ = "cupyx.scipy.sparse._csr"
    _SHARED = "data indices indptr shape ndim dtype has_canonical_format sum_duplicates"

    def __init__(self, matrix, downloads):
        self._matrix, self.downloads = matrix, downloads

    def __getattr__(self, name):
        if name not in self._SHARED.split():
            raise AttributeError(name)
        return getattr(self._matrix, name)

    def tocsr(self):
        return DeviceMatrix(self._matrix.tocsr(), self.downloads)

    def copy(self):
        return DeviceMatrix(self._matrix.copy(), self.downloads)

    def get(self):
        self.downloads.append(self)
        return self._matrix


@pytest.fixture(autouse=True)
def held_by_the_stand_in(monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", "portable")
    monkeypatch.setattr(tenalgos_cupy, "holding", lambda array: stand_in())


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix])
def test_a_matrix_leaves_the_card_only_if_it_must(kind):
    X = DeviceMatrix(kind(COUNTS), [])
    assert as_matrix(X, sparse_on_device=True).indptr.shape == (31,)
    assert not X.downloads
    on_host = as_matrix(X)
    assert on_host.format == "csr"
    np.testing.assert_array_equal(on_host.toarray(), COUNTS)


@pytest.mark.parametrize("estimator", [MultinomialNB, BernoulliNB])
def test_naive_bayes_counts_on_the_card(estimator):
    whole = sparse.csr_matrix(COUNTS)
    halves = np.repeat(whole.data / 2, 2), np.repeat(whole.indices, 2), 2 * whole.indptr
    X = DeviceMatrix(sparse.csr_matrix(halves, COUNTS.shape), [])
    expected = estimator().fit(COUNTS, LABELS).predict_proba(COUNTS)
    np.testing.assert_allclose(estimator().fit(X, LABELS).predict_proba(X), expected)
    assert not X.downloads
    assert not X.has_canonical_format
