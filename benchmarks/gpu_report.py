"""Conformance and the GPU workloads on this machine's card, within a time budget and offline.

What matters most runs first, in processes that are stopped when their time is up, so one that
hangs or poisons the CUDA context leaves the others their turn. Each line goes to gpu-report.txt
as it comes.
"""

import argparse
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count

from tenalgos import get_backend
from tenalgos.conformance import CASES
from tenalgos.core.backend import BackendError

type Say = Callable[[str], None]

_MOST_WORKERS = 8  # each holds a CUDA context
_SHARES = {"start": 0.08, "conformance": 0.4, "workload": 0.15}  # of the budget, at most
_WORKER = "-c", "import sys, benchmarks.gpu_report as report; report.run_cases(*sys.argv[1:])"
_ON_A_STREAM = """
import sys, cupy, tenalgos.conformance as conformance
ops = conformance.variants("cupy")[-1]
assert ops.kernels == "fused"
with cupy.cuda.Stream(non_blocking=True):
    conformance.CASES["shortlists_keep_their_bounds:plain"].run(ops)
assert "torch" not in sys.modules
"""
_BENCHMARK = "-m", "benchmarks", "gpu", "--backend", "cupy", "--rounds", "2", "--quick", "--only"
# Parts of the workloads' names: first one for each family of kernels, and then the rest.
_WORKLOADS = (
    *("k-means", "kNN", "EM", "SVC fit", "CART", "PageRank", "NB fit", "Apriori"),
    *("LinearSVC", "SVC predict", "NB predict"),
)


def run_until(deadline: float, arguments: list[str], say: Say) -> str:
    """Pass on each line of a Python process, and return how it ended."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return "not run"
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        timer = threading.Timer(seconds, child.kill)
        timer.start()
        try:
            for line in child.stdout or ():
                say(line.decode(errors="replace").rstrip())
            status = child.wait()
        finally:
            timer.cancel()
    return "done" if status == 0 else "failed" if time.monotonic() < deadline else "out of time"


def run_cases(backend: str, *jobs: str) -> None:
    """A worker: print a line for each job, and stop if one leaves the device unusable."""
    for job in jobs:
        kernels, name = job.split(" ", 1)
        ops, start = replace(get_backend(backend), kernels=kernels), time.monotonic()
        try:
            CASES[name].run(ops)
        except Exception as error:
            ops.to_host(ops.from_host(np.zeros(1)))  # raises if the context is poisoned
            print(f"FAILED {job}:", *f"{type(error).__name__}: {error!s:.400}".split())
        else:
            print(f"passed {job}: {time.monotonic() - start:.1f} s")


def jobs_by_value() -> list[str]:
    """Every family's first case comes before any family's second, and fused before portable."""
    seen: Counter[str] = Counter()
    turns = {}
    for name in CASES:
        family = name.partition(":")[0]
        turns[name], seen[family] = seen[family], seen[family] + 1
    jobs = ((turns[name], f"{kind} {name}") for kind in ("fused", "portable") for name in CASES)
    return [job for _, job in sorted(jobs, key=lambda pair: pair[0])]


def conformance(backend: str, jobs: list[str], deadline: float, say: Say) -> str:
    """Run the jobs in parallel. A worker that dies fails one job, and another takes the rest."""

    def work(left: list[str]) -> list[str]:
        outcomes: list[str] = []

        def note(line: str) -> None:
            say(line)
            if left and line.startswith((f"passed {left[0]}:", f"FAILED {left[0]}:")):
                outcomes.append(line.split()[0].lower())
                del left[0]

        while left and time.monotonic() < deadline:
            if run_until(deadline, [*_WORKER, backend, *left], note) == "failed" and left:
                note(f"FAILED {left[0]}: its process died")
        return outcomes + ["not run"] * len(left)

    n_workers = min(cpu_count(), _MOST_WORKERS)
    with ThreadPoolExecutor(n_workers) as threads:
        shards = threads.map(work, (jobs[first::n_workers] for first in range(n_workers)))
        counts = Counter(outcome for shard in shards for outcome in shard)
    say(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "not run")))
    return "failed" if counts["failed"] else "out of time" if counts["not run"] else "done"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--seconds", type=float, default=570, help="the time budget")
    budget = parser.parse_args().seconds
    try:
        card = get_backend("cupy").describe()
    except BackendError as error:
        parser.exit(1, f"{error}\n")
    end, endings, one_line_at_a_time = time.monotonic() + budget, {}, threading.Lock()
    with Path("gpu-report.txt").open("w", encoding="utf-8") as report:

        def say(line: str) -> None:
            with one_line_at_a_time:
                for file in (report, sys.stdout):
                    print(line, file=file, flush=True)

        def stage(title: str, kind: str, run: Callable[..., str]) -> None:
            say(f"\n## {title}")
            start = time.monotonic()
            endings[title] = run(min(start + _SHARES[kind] * budget, end), say=say)
            say(f"{endings[title]}, {time.monotonic() - start:.0f} s")

        say(card)
        on_a_stream = partial(run_until, arguments=["-c", _ON_A_STREAM])
        stage("A launch on a stream of the caller's, without PyTorch", "start", on_a_stream)
        stage("Conformance", "conformance", partial(conformance, "cupy", jobs_by_value()))
        for name in _WORKLOADS:
            stage(name, "workload", partial(run_until, arguments=[*_BENCHMARK, name]))
        say("\n## Summary\n" + "\n".join(f"{title}: {how}" for title, how in endings.items()))
    return 0 if set(endings.values()) == {"done"} else 1


if __name__ == "__main__":
    sys.exit(main())
