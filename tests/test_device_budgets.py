"""What an accelerator would pay for: reads back to the host, compiles, and matmul precision."""

import array_api_strict
import jax
import numpy as np
import pytest

import tenalgos as ta
from tenalgos.conformance.case import as_block
from tenalgos.core.memory import limited_to
from tenalgos.core.progress import Progress
from tenalgos.kernels.shortlist import group_floors


def noise(n_rows, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, 9), np.float32)


@pytest.fixture
def host_reads(monkeypatch):
    """The size of every array that is read back from an array-api-strict device."""
    sizes, array = [], type(array_api_strict.asarray(0))

    def counted(read):
        return lambda self, *rest, **options: (
            sizes.append(self.size) or read(self, *rest, **options)
        )

    for name in ("__bool__", "__float__", "__int__", "__index__", "__dlpack__"):
        monkeypatch.setattr(array, name, counted(getattr(array, name)))
    return sizes


@pytest.mark.parametrize("device", ["device1", "no_float64"])
def test_host_reads(device, host_reads):
    X = array_api_strict.asarray(noise(3000), device=array_api_strict.Device(device))
    model = ta.KMeans(8, max_iter=10, tol=0, random_state=0).fit(X)
    assert model.n_iter_ == 10
    assert 10 <= len(host_reads) <= 3 * 8 + 6 * 10
    assert max(host_reads) <= 2 * 4  # the bounds on four candidates
    host_reads.clear()
    ta.NearestNeighbors().fit(X).kneighbors(X)
    assert host_reads in ([1] * n for n in range(1, 6))


@pytest.mark.parametrize("device", ["device1", "no_float64"])
def test_host_reads_of_em(device, host_reads):
    X = array_api_strict.asarray(noise(3000), device=array_api_strict.Device(device))
    model = ta.GaussianMixture(
        3, max_iter=10, tol=0, init_params="random_from_data", random_state=0
    )
    with pytest.warns(UserWarning, match="did not converge"):
        model.fit(X)
    assert 20 <= len(host_reads) <= 2 * 10 + 10
    assert max(host_reads) <= 4


def test_host_reads_of_smo(host_reads, monkeypatch):
    """The portable inner loop reads one flag for each step, and a round reads one small array."""
    X, rounds = noise(1500), []
    X[:, 0] += np.sign(X[:, 0])
    monkeypatch.setattr(Progress, "advance", lambda self: rounds.append(1))
    rows = array_api_strict.asarray(X[:, :2], device=array_api_strict.Device("device1"))
    model = ta.SVC(tol=0.01).fit(rows, X[:, 0] > 0)
    n_reads, n_large = len(host_reads), sum(size > 3 for size in host_reads)
    assert len(rounds) > 1
    assert n_reads <= int(model.n_iter_[0]) + 2 * len(rounds) + 20
    assert n_large == 2  # the coefficients and the support vectors


@pytest.fixture
def compiles():
    events = []

    def listen(event, seconds, **details):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_jax_compiles_once_for_nearby_sizes(compiles):
    def work(n_rows, seed):
        X = noise(n_rows, seed)
        ta.KMeans(5, max_iter=5, random_state=0, backend="jax").fit(X).predict(X)
        ta.KNeighborsClassifier(backend="jax").fit(X, X[:, 0] > 0).predict(X)

    work(5000, seed=0)
    assert 0 < len(compiles) < 50
    compiles.clear()
    work(5000, seed=1)
    assert compiles == []
    for n_rows in (4900, 5001, 5100):
        work(n_rows, seed=n_rows)
    assert len(compiles) <= 3


@pytest.mark.parametrize(
    "model",
    [ta.GaussianMixture(2, tol=1, random_state=0), ta.GaussianNB(), ta.BernoulliNB()],
    ids=repr,
)
def test_jax_compiles_likelihoods_once_for_nearby_sizes(model, compiles):
    def work(n_rows):
        X = noise(n_rows, seed=n_rows)
        model.set_params(backend="jax").fit(X, X[:, 0] > 0).predict_proba(X)

    work(2900)
    assert 0 < len(compiles) < 45
    compiles.clear()
    for n_rows in (2900, 2950, 3001):
        work(n_rows)
    assert compiles == []


def test_jax_grows_trees_in_a_few_shapes(compiles):
    def work(n_rows):
        X = noise(n_rows, seed=n_rows)
        assert (
            ta.DecisionTreeClassifier(backend="jax").fit(X, X[:, 0] * X[:, 1] > X[:, 2]).get_depth()
            > 6
        )

    work(1000)
    assert 0 < len(compiles) < 45
    compiles.clear()
    work(990)
    assert len(compiles) <= 3


def test_jax_solves_duals_in_a_few_shapes(compiles):
    def work(n_rows):
        X = noise(n_rows, seed=n_rows)
        ta.SVC(backend="jax").fit(X, X[:, 0] > 0)

    work(2000)
    assert 0 < len(compiles) < 45
    compiles.clear()
    work(2000)
    assert compiles == []
    work(1990)
    assert len(compiles) <= 3


def test_the_cuda_lowering_asks_for_full_precision():
    ops = ta.get_backend("jax")
    with ops.scope():
        block = as_block(ops, noise(64))
        floors = jax.jit(lambda block: group_floors(ops, block, block.values, size=4, p=2))
        text = floors.trace(block).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_jax_compiles_nothing_for_a_second_radius_search_under_a_limit(compiles):
    X = noise(3100)
    with limited_to(6_400_000):
        model = ta.NearestNeighbors(radius=3.0, backend="jax").fit(X)
        model.radius_neighbors(X[:300])
        compiles.clear()
        model.radius_neighbors(X[:300])
    assert compiles == []
