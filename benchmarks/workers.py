"""The cluster of the benchmarks and tests."""

from typing import Any

from distributed import LocalCluster


def two_workers(**options: Any) -> LocalCluster:
    """One-thread processes on loopback."""
    # With no dashboard, the scheduler would still take port 8787 of every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler, **options
    )
