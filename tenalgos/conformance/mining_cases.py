"""Apriori and PageRank, and their kernels, against brute force."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from tenalgos.algorithms.apriori import apriori
from tenalgos.algorithms.pagerank import pagerank
from tenalgos.conformance.case import (
    case,
    expect_close,
    expect_equal,
    expect_on_device,
    has_float64,
    held,
    in_uneven_blocks,
    put,
    require,
)
from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, Entries
from tenalgos.core.memory import Budget, Scratch
from tenalgos.core.selection import on_host
from tenalgos.core.transfer import move
from tenalgos.kernels import edges, extrapolation, itemsets
from tenalgos.kernels.primitives import dots


def _flags(n_baskets: int, n_items: int) -> HostArray:
    """From items that are in every basket to some that are in few. Some baskets are empty."""
    flags = np.random.default_rng(0).random((n_baskets, n_items)) < np.geomspace(2, 2e-3, n_items)
    flags[3::50], flags[-1] = False, True
    return flags


def _entries(flags: HostArray) -> Entries:
    matrix = sparse.csr_array(flags)
    items = matrix.indices.astype(np.int32)
    return Entries(items, items, matrix.indptr.astype(np.int64))


@case(itemsets.popcount)
def every_bit_is_counted(ops: Backend) -> None:
    words = [0, 2**32 - 1, 0xDEADBEEF, *(1 << bit for bit in range(32))]
    expect_equal(
        itemsets.popcount(ops, put(ops, np.array(words, np.uint32))), [0, 32, 24] + [1] * 32
    )


@case(itemsets.basket_bits, itemsets.support_counts, each=[2, 4])
def supports_equal_brute_force(ops: Backend, k: int) -> None:
    flags, kept = _flags(40_001, 11), np.r_[0:3, 4:11]
    rows = np.insert(np.arange(10, dtype=np.int32), 3, -1)
    bits = itemsets.basket_bits(on_host(ops), _entries(flags), rows, 10, 1264)
    unpacked = np.unpackbits(bits.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    expect_equal(unpacked, np.pad(flags[:, kept].T, ((0, 0), (0, 1264 * 32 - len(flags)))))
    sets = np.array([*combinations(range(9, -1, -1), k)][::3], np.int32)
    counts = itemsets.support_counts(ops, put(ops, bits), put(ops, sets.T.copy()))
    expect_equal(counts, flags[:, kept[sets]].all(axis=2).sum(axis=0))


@case(itemsets.pair_counts, each=[0, 9, 22])
def pairs_equal_brute_force(ops: Backend, start: int) -> None:
    flags = _flags(301, 23)
    _, items, bounds = _entries(flags)
    baskets = Entries(put(ops, items), put(ops, items), move(ops, bounds, ops.index))
    together = np.pad(np.triu(flags.T @ flags.astype(int), 1), (0, 9))
    counts = itemsets.pair_counts(ops, baskets, start, n_rows=7, width=24 - start)
    expect_equal(counts, together[start : start + 7, start:24])


@case(itemsets.join, each=[1, 2, 3])
def a_join_keeps_the_sets_whose_subsets_are_there(ops: Backend, k: int) -> None:
    def level_of(sets: list[Any], shorter: list[Any]) -> itemsets.Level:
        subsets = [[shorter.index(s[:j] + s[j + 1 :]) for j in range(len(s))] for s in sets]
        return itemsets.Level(*(np.array(table, np.int32).T.copy() for table in (sets, subsets)))

    random, shorter = np.random.default_rng(0), [*combinations(range(11), k - 1)]
    sets = [each for each in combinations(range(11), k) if random.random() < 0.7]
    level, longer = level_of(sets, shorter), combinations(range(11), k + 1)
    firsts = level.prefixes.searchsorted(np.arange(len(shorter) + 1)).astype(np.int32)
    kept = [s for s in longer if set(combinations(s, k)) <= set(sets) and s[:-1] != sets[0]]
    found = itemsets.join(on_host(ops), level, firsts, 1, len(sets))
    for actual, expected in zip(found, level_of(kept, sets), strict=True):
        expect_equal(actual, expected)


def frequent(baskets: list[list[Any]], least: int, longest: int) -> dict[frozenset[Any], int]:
    """By listing the subsets of each basket."""
    sizes = range(1, longest + 1)
    counts = Counter(frozenset(s) for b in baskets for k in sizes for s in combinations(set(b), k))
    return {items: count for items, count in counts.items() if count >= least}


@case(each=["sparse", "dense"])
def itemsets_equal_brute_force_on_uneven_blocks(ops: Backend, form: str) -> None:
    """Pairs are counted basket by basket in the one, and by their bits in the other."""
    random, n_items = np.random.default_rng(0), 400 if form == "sparse" else 9
    flags = random.random((500, n_items)) < (0.008 if form == "sparse" else 0.5)
    flags[::40, :4] = True
    found = apriori(put(ops, flags), min_count=3, max_len=4, backend=in_uneven_blocks(ops))
    expected = frequent([np.flatnonzero(row).tolist() for row in flags], 3, 4)
    require(len(found) == len(expected) and dict(found) == expected, "The itemsets differ.")
    expect_on_device(ops, found.counts, found.supports)


@case()
def thresholds_are_exact_ratios(ops: Backend) -> None:
    found = apriori([["a", "b"]] * 7 + [[]] * 93, 0.07, backend=ops)
    require(len(found) == 3 and len(found.rules(1)) == 2, "7 of 100 does not reach 0.07.")
    nothing = apriori([["a", "b"]] * 7 + [[]] * 93, 0.0701, backend=ops)
    require(len(nothing) == len(nothing.rules(0)) == 0, "7 of 100 reaches 0.0701.")


@case(edges.spread, edges.out_weights, each=["1", "1 weighted", "2 weighted", "5"])
def amounts_pass_along_edges(ops: Backend, variant: str) -> None:
    """Node 5 has a thousand edges, some have none, and the last edges are padding."""
    random, n, m = np.random.default_rng(0), 53, 1500
    ends = random.integers(0, n - 3, (2, m), np.int32)
    ends[1, random.permutation(m)[:1100]], ends[:, -7:] = 5, 0
    weights = held(
        ops, (random.random(m) if "weighted" in variant else 1.0) * (np.arange(m) < m - 7)
    )
    values = edges.Edges(put(ops, ends[0]), put(ops, ends[1]), put(ops, weights))
    values = values if "weighted" in variant else values._replace(weights=None)
    block, matrix = Block(values, None, m - 7, 0, Scratch(Budget(10**6))), np.zeros((n, n))
    np.add.at(matrix, tuple(ends), weights)
    expect_close(ops, edges.out_weights(ops, block, n_nodes=n), matrix.sum(axis=1), within=1e-13)
    for amounts in held(ops, random.random((2, int(variant.split()[0]), n))):
        expect_close(ops, edges.spread(ops, block, put(ops, amounts)), amounts @ matrix, 1e-13)


@case(edges.restart_step, dots, each=[1, 3])
def what_is_not_followed_restarts(ops: Backend, b: int) -> None:
    scores, followed, restart = held(ops, np.random.default_rng(0).random((3, b, 37)) / 37)
    restart = restart if b > 1 else restart[:, :1]
    following = 0.6 * followed + (1 - 0.6 * followed.sum(axis=1, keepdims=True)) * restart
    found = edges.restart_step(ops, put(ops, scores), put(ops, followed), put(ops, restart), 0.6)
    expected = following, following - scores, abs(following - scores).sum(axis=1)
    for actual, wanted in zip(found, expected, strict=True):
        expect_close(ops, actual, wanted, within=1e-14, of=0.01)
    expect_close(ops, dots(ops, found[0], found[0]), (following**2).sum(axis=1), within=1e-14)


@case(extrapolation.change_products, extrapolation.mix_iterates, each=[3, 2100])
def iterates_are_mixed_where_that_shortens_the_change(ops: Backend, n: int) -> None:
    """The first row's changes nearly cancel. The second's last change is the shortest."""
    random = np.random.default_rng(0)
    sizes = np.array([[1, 1], [-1, 1]] * 3 + [[1, 1], [-1, 0.01]])[:, :, None]
    changes = held(ops, sizes * (1 + random.random((8, 2, n)) / 10))
    iterates, shares = held(ops, changes.cumsum(axis=0)), np.array([[0.1, 0.1, 0.15, 0.15] * 2] * 2)
    given, (left, right) = tuple(put(ops, change) for change in changes), np.tril_indices(8)
    products = (changes[left] * changes[right]).sum(axis=2).T
    expect_close(ops, extrapolation.change_products(ops, given), products, within=1e-13)
    mixed = extrapolation.mix_iterates(ops, given, put(ops, iterates[-1]), put(ops, shares))
    expect_close(ops, mixed, [shares[0] @ iterates[:, 0], iterates[-1, 1]], within=1e-13, of=1)


def solved(pairs: HostArray, weights: HostArray, restart: HostArray, damping: float) -> HostArray:
    """PageRank by a dense linear solve."""
    matrix = np.zeros((len(restart), len(restart)))
    np.add.at(matrix, tuple(pairs.T), weights)
    matrix[~matrix.any(axis=1)] = restart
    steps = matrix / matrix.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(len(restart)) - damping * steps.T, (1 - damping) * restart)


def _tol(ops: Backend) -> float:
    return 1e-8 if has_float64(ops) else 2e-4


@case()
def dangling_nodes_follow_the_restart(ops: Backend) -> None:
    pairs = np.array([[0, 1], [1, 2], [3, 2]], np.int32)
    for wanted, restart in ((None, np.full(4, 0.25)), ({0: 1}, np.eye(4)[0])):
        found = pagerank(put(ops, pairs), tol=_tol(ops), personalization=wanted, backend=ops)
        expect_on_device(ops, found.scores)
        expect_close(ops, found.scores, solved(pairs, np.ones(3), restart, 0.85), _tol(ops), of=1)
    require(ops.to_host(found.scores)[3] == 0, "A node that cannot be reached has a score.")


@case()
def rankings_equal_a_dense_solve_on_uneven_blocks(ops: Backend) -> None:
    """Nodes lie along a chain, where the error shrinks slowly. Some edges weigh nothing."""
    random, n = np.random.default_rng(0), 60
    sources = random.integers(0, n - 5, 200)
    pairs = np.column_stack([sources, sources + random.integers(-1, 3, 200)]) % (n - 2)
    weights, restarts = random.choice([0, 0.1, 7], 200), random.dirichlet(np.full(n, 0.1), 3)
    options: dict[str, Any] = {"weights": weights, "nodes": range(n), "personalization": restarts}
    found = pagerank(pairs, 0.9, _tol(ops), backend=in_uneven_blocks(ops), **options)
    errors = abs(found.scores - [solved(pairs, weights, restart, 0.9) for restart in restarts])
    require(errors.sum(axis=1).max() <= found.error <= _tol(ops), "The error bound is wrong.")


@case(heavy=True)
def the_error_bound_holds_for_many_nodes(ops: Backend) -> None:
    """1,000 nodes point to h, h to g, and the rest to themselves."""
    n = 100_000 if ops.native else 2_000  # the portable scatter takes nodes x edges
    targets = np.r_[np.full(1000, 1000), 1001, 1001:n]
    found = pagerank(np.column_stack([np.arange(n), targets]), tol=_tol(ops), backend=ops)
    h = 851 * 0.15 / n
    expect_close(ops, found.scores[1000:1002], [h, (0.15 / n + 0.85 * h) / 0.15], within=1e-7)


@case()
def node_ids_stay_distinct(ops: Backend) -> None:
    for nodes in ([5, 2**32 + 5, 2**40], ["007", "7", "NA"]):
        pairs = np.array([nodes[:2], nodes[1:]])
        found = pagerank(pairs, tol=_tol(ops), backend=ops)
        require([node for node, _ in found.top()] == nodes[::-1], f"It found {found.top()}.")
