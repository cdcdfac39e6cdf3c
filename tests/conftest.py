import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

import tenalgos as ta

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

DEFAULT_BACKENDS = "numpy,jax,strict:device1,strict:no_float64"


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default=DEFAULT_BACKENDS,
        help="Backends that must pass conformance, such as numpy,cupy. A missing one fails.",
    )


def pytest_report_header(config):
    return f"conformance on: {config.getoption('backends')}"


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in ("TENALGOS_BACKEND", "TENALGOS_KERNELS", "TENALGOS_MEMORY_LIMIT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = Path(os.environ.get("TENALGOS_DATA", "no data"))
    return folder if folder.is_dir() else pytest.skip("TENALGOS_DATA names no folder")


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. No test computes on it unless it opens a client."""
    from benchmarks.workers import two_workers

    with two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Makes the cluster Dask's scheduler for one test."""
    import dask

    with dask.config.set(scheduler=None), cluster.get_client() as client:  # Dask may not reset it
        yield client


@pytest.fixture(scope="session", params=["portable", "fused"])
def numpy_ops(request):
    """The NumPy backend with each kind of kernel."""
    return replace(ta.get_backend("numpy"), kernels=request.param)
