"""What someone with pandas and a peer would write. Run as a script, it imports only those."""

import gzip
import json
import math
import sys
from importlib import import_module
from itertools import pairwise

import numpy as np
import pandas as pd

DAMPING, TOL, CONFIDENCE = 0.85, 1e-8, 0.5


def baskets(path: str) -> list[list[str]]:
    if "orders" in path:
        table = pd.read_csv(path).sort_values("order")
        cuts = np.flatnonzero(np.diff(table["order"], prepend=-1, append=-1)).tolist()
        items = table["item"].tolist()
        return [items[start:stop] for start, stop in pairwise(cuts)]
    sep = "," if path.endswith(".csv") else None
    lines = pd.read_csv(path, sep="\t", header=None, dtype=str)[0].tolist()
    return [line.split(sep) for line in lines]


def rules(miner: str, path: str, support: str) -> list[float]:
    """The highest confidences. pyfim finds only the rules with one item in the consequent."""
    lists = baskets(path)
    least, mine = (
        math.ceil(float(support) * len(lists) - 1e-9),
        getattr(import_module("fim"), miner),
    )
    found = mine(lists, "r", supp=-least, conf=100 * CONFIDENCE, zmin=2, report="c", mode="o")
    return sorted((rule[-1] for rule in found), reverse=True)[:1]


def ranks(library: str, path: str, engine: str) -> list[float]:
    """The highest scores."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as lines:
        comments = next(n for n, line in enumerate(lines) if not line.startswith("#"))
    edges = pd.read_csv(path, sep="\t", header=None, skiprows=comments, engine=engine)
    codes, nodes = pd.factorize(edges.to_numpy().ravel("F"))
    rank = {"scipy": _scipy, "igraph": _igraph, "networkit": _networkit}[library]
    scores = rank(codes.reshape(2, -1), len(nodes))
    return np.sort(scores)[::-1][:10].tolist()


def _scipy(ends: np.ndarray, n: int) -> np.ndarray:
    """Sorting the edges into CSR would cost more than it saves."""
    from scipy import sparse

    shares = DAMPING / np.maximum(np.bincount(ends[0], minlength=n), 1)
    matrix = sparse.coo_array((shares[ends[0]], tuple(ends[::-1].astype(np.int32))), (n, n))
    scores, moved = np.full(n, 1 / n), 2.0
    while moved * DAMPING / (1 - DAMPING) > TOL:
        following = matrix @ scores
        following += (1 - following.sum()) / n
        scores, moved = following, abs(following - scores).sum()
    return scores


def _igraph(ends: np.ndarray, n: int) -> list[float]:
    return import_module("igraph").Graph(n, ends.T, directed=True).pagerank()


def _networkit(ends: np.ndarray, n: int) -> list[float]:
    kit = import_module("networkit")
    graph = kit.Graph(n, directed=True)
    graph.addEdges(tuple(ends.astype(np.uint64)))
    sinks, tol = kit.centrality.SinkHandling.DistributeSinks, TOL * (1 - DAMPING) / DAMPING
    ranking = kit.centrality.PageRank(graph, DAMPING, tol, distributeSinks=sinks)
    ranking.norm = kit.centrality.Norm.L1_NORM
    return ranking.run().scores()


if __name__ == "__main__":
    print(json.dumps({"rules": rules, "ranks": ranks}[sys.argv[1]](*sys.argv[2:])))
