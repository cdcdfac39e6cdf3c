"""Timing, first-call cost, peak memory and the hardware floor."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed

from benchmarks.workload import SelfTimed, Workload, finished, noise, place

_SETTLE_SECONDS = 0.25  # for the last contender's threads to stop spinning
_SHORTEST_TIMING = 0.1  # quicker calls are repeated, and the best counts


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = finished(call())
    return result if isinstance(result, SelfTimed) else (time.perf_counter() - start, result)


def race(
    contenders: Mapping[str, Callable[[], Any]], rounds: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each contender's best time and its answer. They take turns; a failing peer drops out."""
    times, answers = dict.fromkeys(contenders, float("inf")), {}
    for _ in range(rounds):
        for name in list(times):
            time.sleep(_SETTLE_SECONDS)
            deadline = time.perf_counter() + _SHORTEST_TIMING
            try:
                while time.perf_counter() < deadline:
                    taken, answers[name] = seconds(contenders[name])
                    times[name] = min(times[name], taken)
            except Exception as error:
                if name == "tenalgos":
                    raise
                print(f"{name} failed: {error!r:.200}", file=sys.stderr)
                del times[name]
    return times, answers


@cache
def hardware(library: str) -> tuple[float, float]:
    """FLOP/s of a float32 matrix product, and bytes/s of one read of memory, measured now."""
    square, long = place(library, (noise(4096, 4096), np.ones((64, 2**21), np.float32)))
    with Parallel(cpu_count(), prefer="threads") as parallel:

        def read() -> Any:
            return (
                parallel(delayed(np.max)(row) for row in long) if library == "numpy" else long.sum()
            )

        times, _ = race({"product": lambda: square @ square, "read": read}, rounds=3)
    return 2 * 4096**3 / times["product"], long.nbytes / times["read"]


def first_call(workload: Workload, backend: str) -> tuple[float, float]:
    """Seconds of a call with empty caches, and the next call's working memory in bytes."""
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(["NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR"], empty)
        command = sys.executable, "-m", "benchmarks", "--backend", backend, "--alone", workload.name
        output = subprocess.run(
            command, env=os.environ | caches, stdout=subprocess.PIPE, check=True
        )
    first, memory = json.loads(output.stdout)
    return first, memory


def alone(workload: Workload, backend: str) -> tuple[float, float]:
    """`first_call`, in the new process."""
    import tenalgos

    for name in tenalgos.__all__:  # importing scikit-learn is not ours to time
        getattr(tenalgos, name)
    library = backend.partition(":")[0]
    arrays = place(library, workload.make())
    first, _ = seconds(lambda: workload.ours(backend, *arrays))
    if library == "cupy":
        pool = import_module("cupy").get_default_memory_pool()
        pool.free_all_blocks()
        before, peak = pool.total_bytes(), pool.total_bytes
    elif sys.platform == "linux":
        before, peak = start_peak(), peak_resident
    else:
        return first, float("nan")
    _, answer = seconds(lambda: workload.ours(backend, *arrays))
    return first, max(peak() - before - sum(getattr(a, "nbytes", 0) for a in answer), 0)


def start_peak() -> int:
    """Make `peak_resident` start again from what is in use now, which it returns. For Linux."""
    import_module("ctypes").CDLL(None).malloc_trim(0)  # or reused memory would not count
    Path("/proc/self/clear_refs").write_text("5")
    return peak_resident()


def peak_resident() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
