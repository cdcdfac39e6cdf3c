"""Conformance and the GPU workloads on this machine's card, within ten minutes and offline.

Each stage is a process with its own time limit, so one that hangs or poisons the CUDA context
leaves the others their turn. The output also goes to gpu-report.txt.
"""

import subprocess
import sys
import time
from pathlib import Path

_TOTAL_SECONDS = 590
_ON_A_STREAM = """
import sys, cupy, tenalgos.conformance as conformance
with cupy.cuda.Stream(non_blocking=True):
    conformance.CASES["shortlists_keep_their_bounds:plain"].run(conformance.variants("cupy")[-1])
assert "torch" not in sys.modules
print("passed")
"""
_BENCHMARK = "-m", "benchmarks", "gpu", "--backend", "cupy", "--rounds", "2", "--only"
_STAGES = [
    ("Backends", 30, ["-m", "tenalgos", "backends"]),
    ("A launch on a stream of the caller's, without PyTorch", 60, ["-c", _ON_A_STREAM]),
    ("Conformance", 270, ["-m", "tenalgos", "check", "--backend", "cupy"]),
    *(
        (name, 170, [*_BENCHMARK, name])
        for name in ("k-means", "kNN", "EM", "NB", "SVC", "CART", "PageRank", "Apriori")
    ),
]


def main() -> int:
    deadline, report, n_failed = time.monotonic() + _TOTAL_SECONDS, [], 0
    for title, limit, arguments in _STAGES:
        start = time.monotonic()
        try:
            done = subprocess.run(
                [sys.executable, *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=max(min(limit, deadline - start), 0),
                check=False,
            )
            output, verdict = done.stdout, "failed" if done.returncode else "done"
        except subprocess.TimeoutExpired as expired:
            output, verdict = expired.stdout or b"", "out of time"
        n_failed += verdict != "done"
        report.append(f"## {title}: {verdict}, {time.monotonic() - start:.0f} s\n{output.decode()}")
        print(report[-1], flush=True)
        Path("gpu-report.txt").write_text("\n".join(report))
    return 1 if n_failed else 0


if __name__ == "__main__":
    sys.exit(main())
