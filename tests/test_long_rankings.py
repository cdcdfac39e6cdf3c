"""NumPy's searches for many neighbours, which start from a limit that a sample suggests."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import tenalgos as ta
from tenalgos import conformance
from tenalgos.conformance import reference
from tenalgos.conformance.case import as_block
from tenalgos.conformance.inputs import HARD, hard_input
from tenalgos.kernels.nearest import k_nearest
from tenalgos_numpy import levels, neighbors, scan

FUSED = conformance.variants("numpy")[-1]


@pytest.fixture
def guesses(monkeypatch):
    """The limits that samples gave, and the type of the probes in each."""

    def noted(source, level, *rest):
        made.append((likely_limits(source, level, *rest), level.probes.dtype))
        return made[-1][0]

    made, likely_limits = [], scan._likely_limits
    monkeypatch.setattr(scan, "_likely_limits", noted)
    return made


def assert_ranked(found, keys, limit=np.inf):
    rows = keys.argsort(axis=1, kind="stable")[:, : found.rows.shape[1]]
    expected = np.take_along_axis(keys, rows, axis=1)
    assert_array_equal(found.keys, np.where(expected <= limit, expected, np.inf))
    assert_array_equal(found.rows[expected <= limit], rows[expected <= limit])


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("name", HARD)
def test_hard_input_with_and_without_a_limit(name, p, guesses):
    X, queries = hard_input(FUSED, name)
    keys = reference.keys(queries, X, p)
    for limit in np.inf, np.quantile(keys, 0.1):
        assert_ranked(k_nearest(FUSED, as_block(FUSED, X), queries, limit, k=40, p=p), keys, limit)
    assert len(guesses) >= 2


@pytest.mark.parametrize(("n_queries", "k"), [(20, 100), (100, 30), (100, 65)])
def test_a_misleading_sample_changes_nothing(n_queries, k, guesses):
    """Only the sampled rows lie near the queries, and they are fewer than are wanted."""
    random = np.random.default_rng(0)
    X, queries = random.normal(9, 1, (20_000, 24)), random.normal(size=(n_queries, 24))
    X[: 25 * scan._SAMPLE_STEP : scan._SAMPLE_STEP] -= 9
    keys = reference.keys(queries, X)
    assert_ranked(k_nearest(FUSED, as_block(FUSED, X), queries, np.inf, k=k, p=2), keys)
    assert min(limits.max() for limits, _ in guesses) < np.sort(keys)[:, k - 1].min()


def test_a_fair_sample_seldom_gives_too_low_a_limit(guesses, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    X, queries = np.split(np.random.default_rng(0).normal(size=(11_000, 12)), [10_000])
    found = k_nearest(FUSED, as_block(FUSED, X), queries, np.inf, k=100, p=2)
    limits = np.concatenate([limits for limits, _ in guesses])
    assert np.isfinite(limits).all()
    assert (limits < found.keys[:, -1]).sum() <= 5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("by_bytes", [False, True])
def test_wide_rows_of_unequal_lengths(metric, by_bytes, guesses, monkeypatch):
    monkeypatch.setattr(neighbors, "_RECHECKS_PER_NEIGHBOR", 0 if by_bytes else 10**6)
    monkeypatch.setattr(neighbors, "_account", lambda *_: True)
    random = np.random.default_rng(0)
    values = random.normal(size=(3_200, 130)) * random.lognormal(0, 0.1, (3_200, 1))
    X, queries = np.split(values.astype(np.float32), [3_000])
    model = ta.NearestNeighbors(n_neighbors=50, metric=metric, backend=FUSED).fit(X)
    assert_array_equal(model.kneighbors(queries)[1], cdist(queries, X, metric).argsort()[:, :50])
    assert (guesses[0][1] == np.uint32) == (by_bytes and levels.HAS_INTEGER_PRODUCTS)
