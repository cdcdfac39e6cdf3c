"""The cluster of the benchmarks and tests."""

import os
from typing import Any
from unittest.mock import patch

from distributed import LocalCluster


def two_workers(**options: Any) -> LocalCluster:
    """One-thread processes on loopback."""
    # With no dashboard, the scheduler would still take port 8787 of every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # Dask sets OMP_NUM_THREADS=1 for its workers by setting it here, where it would stay.
    with patch.dict(os.environ):
        return LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs=scheduler,
            **options,
        )
