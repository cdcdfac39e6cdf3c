import sys

import numpy as np
import pytest

from tenalgos_cupy import backend, card, staging

from .mock_cupy import mock_cupy


@pytest.fixture
def cupy(monkeypatch):
    """A mock in place of CuPy, of which nothing is remembered afterwards."""
    mock = mock_cupy()
    monkeypatch.setitem(sys.modules, "cupy", mock)
    monkeypatch.setitem(sys.modules, "array_api_compat.cupy", np)
    caches = [backend._on, backend._fused, card.card_at, staging._copy_stream]
    for cached in caches:
        cached.cache_clear()
    yield mock
    if launcher := sys.modules.get("tenalgos_cupy.launcher"):
        caches.append(launcher._loaded)
    for cached in caches:
        cached.cache_clear()
