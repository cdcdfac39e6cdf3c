"""Loading tables, and going from a basket or edge file to the answer as a whole process.

`python -m benchmarks files` races them; the real files need TENALGOS_DATA.
`python -m benchmarks.files` measures the commands' peak memory on very large files.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import tenalgos as ta
from benchmarks import file_peers
from benchmarks.workload import Peer, Workload

_MOST_BYTES = 6e9
_ROWS_AT_ONCE = 500_000
_N_ITEMS = 10_000


@cache
def folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tenalgos-files-")


def written(name: str, first_line: str, sep: str, parts: Iterator[list[Any]]) -> str:
    path = Path(folder().name, name)
    options = csv.WriteOptions(include_header=False, delimiter=sep, quoting_style="none")
    with path.open("wb") as file:
        file.write(first_line.encode())
        for columns in parts:
            csv.write_csv(pa.table(columns, list(map(str, range(len(columns))))), file, options)
    return str(path)


def _items(n: int) -> Iterator[np.ndarray]:
    """Ten for each basket: two patterns of five, with noise for a fifth of their items."""
    random = np.random.default_rng(0)
    patterns = (_N_ITEMS ** random.random((_N_ITEMS, 5))).astype(np.int32)
    for _ in range(n // _ROWS_AT_ONCE):
        items = patterns[(_N_ITEMS * random.random(2 * _ROWS_AT_ONCE) ** 3).astype(int)].ravel()
        noise = random.integers(0, _N_ITEMS, items.shape, np.int32)
        yield np.where(random.random(items.shape) < 0.2, noise, items)


def fimi_file(n: int) -> str:
    def lines(items: np.ndarray) -> list[pa.Array]:
        lists = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, 10), pc.cast(items, "string"))
        return [pc.binary_join(lists, " ")]

    return written("baskets.dat", "", ",", map(lines, _items(n)))


def orders_file(n: int) -> str:
    """The items have names, and the lines of many orders are mixed."""
    names = pa.array([f"product {number}" for number in range(_N_ITEMS)])
    mixed = np.random.default_rng(1).permutation(10 * _ROWS_AT_ONCE)
    parts = (
        [part * _ROWS_AT_ONCE + mixed // 10, names.take(items[mixed])]
        for part, items in enumerate(_items(n))
    )
    return written("orders.csv", "order,item\n", ",", parts)


def snap_file(n: int, named: bool = False) -> str:
    """Sixteen edges for each node, with skewed degrees and shuffled numbers."""
    random = np.random.default_rng(0)
    numbers = random.permutation(n // 16)
    nodes = pa.array([f"user{number}" for number in numbers.tolist()] if named else numbers)
    parts = (
        [*map(nodes.take, (len(nodes) * random.random((2, _ROWS_AT_ONCE)) ** 3).astype(int))]
        for _ in range(n // _ROWS_AT_ONCE)
    )
    return written("edges.txt", "# FromNodeId ToNodeId\n", "\t", parts)


def table_file(n_bytes: float, mixed: bool) -> str:
    """Twelve columns of floats, with gaps, and four of integers; if `mixed`, four more of text."""
    random, n = np.random.default_rng(0), _ROWS_AT_ONCE // 5
    columns = [
        *(pa.array(x, mask=x > 1.2e3) for x in random.normal(1e3, 1e2, (12, n)).round(3)),
        *random.integers(0, 10_000, (4, n)),
    ]
    if mixed:
        kinds = pa.array(["Private", "Self-employed", "State", "Federal", "?"])
        users = pa.array([f"user{number}" for number in random.integers(0, 10**8, n)])
        days = random.integers(15_000, 20_000, n).astype("datetime64[D]")
        columns += [*map(kinds.take, random.integers(0, 5, (2, n))), users, days]
    header = ",".join(f"c{at}" for at in range(len(columns))) + "\n"
    size = Path(written("table.csv", header, ",", iter([columns]))).stat().st_size
    return written("table.csv", header, ",", repeat(columns, math.ceil(n_bytes / size)))


def output_of(*arguments: Any) -> Any:
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _peer(module: str, job: str, choice: str, last: object) -> Peer:
    return Peer(
        module, "numpy", lambda path: output_of(file_peers.__file__, job, choice, path, last)
    )


def _check(ours: Any, peers: list[Any], _: Any) -> None:
    for theirs in peers:
        np.testing.assert_allclose(ours[0], theirs, rtol=0, atol=2 * file_peers.TOL)


def _workload(
    name: str, make: Callable[[], str], command: str, shown: tuple[str, str], peers: dict[str, Peer]
) -> Workload:
    def ours(backend: str, path: Any) -> tuple[np.ndarray]:
        result = output_of("-m", "tenalgos", *command.split(), path, "--backend", backend, "--json")
        return (np.array([each[shown[1]] for each in result[shown[0]]]),)

    name = f"tenalgos {command.split()[0]}, {name}"
    return Workload(name, "files", 1, lambda: (np.array(make()),), ours, {"numpy": peers}, _check)


def _apriori(support: float) -> str:
    return f"apriori --min-support {support} --min-confidence {file_peers.CONFIDENCE} --top 1"


def rules(name: str, make: Callable[[], str], support: float) -> Workload:
    miners = {"pyfim Eclat": "eclat", "pyfim FP-growth": "fpgrowth"}
    peers = {label: _peer("fim", "rules", miner, support) for label, miner in miners.items()}
    name = f"{name} at {100 * support:g}%"
    return _workload(name, make, _apriori(support), ("top_rules", "confidence"), peers)


def ranks(name: str, make: Callable[[], str]) -> Workload:
    peers = {
        "SciPy loop": _peer("scipy", "ranks", "scipy", "c"),
        "SciPy loop, Arrow engine": _peer("scipy", "ranks", "scipy", "pyarrow"),
        "igraph": _peer("igraph", "ranks", "igraph", "c"),
        "NetworKit": _peer("networkit", "ranks", "networkit", "c"),
    }
    return _workload(name, make, "pagerank", ("top", "score"), peers)


def loading(name: str, n_bytes: float, mixed: bool) -> Workload:
    """Arrow stops at its own table, while ours goes on to a DataFrame. Answers keep little."""

    def ours(_: str, path: Any) -> tuple[np.ndarray]:
        frame = ta.read_table(str(path))
        return (np.array([*frame.shape, frame["c0"].sum()]),)

    def arrow(path: Any) -> list[float]:
        table = csv.read_csv(str(path))
        return [*table.shape, pc.sum(table["c0"]).as_py()]

    def check(ours: Any, peers: list[Any], _: Any) -> None:
        np.testing.assert_allclose(ours, peers, rtol=1e-9)

    def make() -> tuple[np.ndarray]:
        return (np.array(table_file(n_bytes, mixed)),)

    peers = {"numpy": {"pyarrow": Peer("pyarrow", "numpy", arrow)}}
    return Workload(f"read_table, {name}", "files", round(1 / 1.5, 2), make, ours, peers, check)


def _real(file: str) -> tuple[str, Callable[[], str]]:
    return Path(file).name, lambda: str(Path(os.environ["TENALGOS_DATA"], file))


WORKLOADS = [
    loading("1 GB CSV of numbers", 1e9, mixed=False),
    loading("1 GB CSV with text and dates", 1e9, mixed=True),
    rules("1M baskets", partial(fimi_file, 1_000_000), 0.001),
    rules("500k orders", partial(orders_file, 500_000), 0.001),
    ranks("10M edges", partial(snap_file, 10_000_000)),
]
if "TENALGOS_DATA" in os.environ:
    WORKLOADS += [
        rules(*_real("baskets/groceries.csv"), 0.01),
        rules(*_real("baskets/retail.dat.gz"), 0.0005),
        rules(*_real("baskets/T10I4D100K.dat.gz"), 0.001),
        ranks(*_real("graphs/wiki-Vote.txt.gz")),
        ranks(*_real("graphs/soc-Slashdot0902.txt.gz")),
    ]

_LARGE = {
    "10M baskets": (partial(fimi_file, 10_000_000), _apriori(0.001)),
    "10M orders": (partial(orders_file, 10_000_000), _apriori(0.001)),
    "100M edges": (partial(snap_file, 100_000_000), "pagerank"),
    "100M named edges": (partial(snap_file, 100_000_000, named=True), "pagerank --no-header"),
}


def peak_memory(*arguments: str) -> tuple[float, float]:
    """The seconds and the most resident bytes of a command, on Linux."""
    start, command = time.perf_counter(), [sys.executable, "-m", "tenalgos", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def main(only: str = "") -> int:
    print("| Work | File | Seconds | Peak memory |\n|---|---|---|---|")
    all_fit = True
    for name, (make, command) in _LARGE.items():
        if only in name:
            path = Path(make())
            (seconds, peak), size = peak_memory(*command.split(), str(path)), path.stat().st_size
            path.unlink()
            print(f"| {name} | {size / 1e9:.2f} GB | {seconds:.1f} | {peak / 1e9:.2f} GB |")
            all_fit &= peak <= _MOST_BYTES
    return 0 if all_fit else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
