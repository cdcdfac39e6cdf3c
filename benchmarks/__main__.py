"""Run the workloads beside the installed peers, check the answers, and print a Markdown table."""

import argparse
import json
import os
import sys
from functools import partial

from benchmarks import (
    bayes,
    commands,
    files,
    kmeans,
    knn,
    linear_svm,
    measure,
    mining,
    mixture,
    streaming,
    svm,
    trees,
)
from benchmarks.workload import Workload, place
from tenalgos import get_backend
from tenalgos.core.matrix import size_in_bytes

_FILES = kmeans, knn, mixture, bayes, trees, svm, linear_svm, mining, files, commands, streaming
WORKLOADS = {workload.name: workload for file in _FILES for workload in file.WORKLOADS}
_COLUMNS = "Work", "Seconds", "Peers", "Ratio", "Target", "Of floor", "First call", "Memory / input"


def report(workload: Workload, backend: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """The cells of a workload's line, and whether the answer was right."""
    library, host = backend.partition(":")[0], workload.make()
    peers = {n: p for n, p in workload.peers.get(library, {}).items() if p.is_installed}
    if workload.suite == "small":  # the promise for small work is about scikit-learn
        peers = {name: peer for name, peer in peers.items() if peer.module == "sklearn"} or peers
    placed = {name: place(name, host) for name in {library, *(p.library for p in peers.values())}}
    contenders = {"tenalgos": partial(workload.ours, backend, *placed[library])}
    contenders |= {name: partial(peer.run, *placed[peer.library]) for name, peer in peers.items()}
    from_host = {"from host": partial(workload.ours, backend, *host)} if library == "cupy" else {}
    times, answers = measure.race(contenders | from_host, options.rounds)
    ours, transferred = times.pop("tenalgos"), times.pop("from host", None)
    try:
        workload.check(answers["tenalgos"], [answers[name] for name in times], *host)
    except AssertionError as error:
        return [workload.name, f"WRONG ANSWER: {' '.join(str(error).split()):.200}"], False

    input_bytes = sum(size_in_bytes(data) for data in host if not isinstance(data, list))
    del contenders, placed, answers
    flop_rate, read_rate = measure.hardware("cupy" if library == "cupy" else "numpy")
    floor = max(workload.flops / flop_rate, workload.passes * input_bytes / read_rate)
    cells = [
        workload.name,
        f"{ours:.3g}" + (f" ({transferred:.3g} from host)" if transferred else ""),
        ", ".join(f"{name} {times[name]:.3g}" for name in sorted(times, key=times.__getitem__)),
        f"{min(times.values()) / ours:.1f}x" if times else "",
        f"{1 if library == 'jax' else workload.target}x" if times and workload.target else "",
        f"{floor / ours:.0%}" if workload.flops else "",
    ]
    if not options.quick:
        first, memory = measure.first_call(workload, backend)
        cells += [f"{first:.1f} s", f"{memory / 1e6:.0f} / {input_bytes / 1e6:.0f} MB"]
    return cells, True


def main() -> int:
    suites = sorted({workload.suite for workload in WORKLOADS.values()})
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=["main"], help=f"any of {', '.join(suites)}")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="skip first-call time and memory")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the card here
    if options.alone:
        print(json.dumps(measure.alone(WORKLOADS[options.alone], options.backend)))
        return 0
    chosen = [w for w in WORKLOADS.values() if w.suite in options.suites and options.only in w.name]
    library = options.backend.partition(":")[0]
    chosen = [w for w in chosen if library in w.peers or not w.peers]
    if not chosen:
        parser.error(f"nothing matches; the suites are {', '.join(suites)}")

    columns = _COLUMNS[:-2] if options.quick else _COLUMNS
    flop_rate, read_rate = measure.hardware("cupy" if library == "cupy" else "numpy")
    print(get_backend(options.backend).describe())
    absent = {n for w in chosen for n, p in w.peers.get(library, {}).items() if not p.is_installed}
    if absent:
        print(f"Not installed, so the ratios may be too high: {', '.join(sorted(absent))}")
    print(f"Floor: {flop_rate / 1e9:.0f} GFLOP/s in float32, {read_rate / 1e9:.0f} GB/s\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    all_right = True
    for workload in chosen:
        cells, right = report(workload, options.backend, options)
        print("|", " | ".join(cells), "|", flush=True)
        all_right &= right
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
