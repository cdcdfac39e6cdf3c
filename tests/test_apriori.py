"""Itemsets and rules against brute force and an independent miner."""

import gzip
import pickle
import tracemalloc
from fractions import Fraction
from itertools import combinations

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tenalgos as ta
from tenalgos.algorithms.apriori import mining
from tenalgos.conformance import variants
from tenalgos.conformance.mining_cases import frequent

ITEMS = st.sampled_from([7, "7", "007", 7.5, (1, 2), -1, 2**70, "NA"]) | st.integers(0, 3)
BASKETS = st.lists(st.lists(ITEMS, max_size=7), min_size=1, max_size=25).map(
    lambda lists: [*lists, [2]]
)
KERNELS = st.sampled_from(variants("numpy"))
SHOP = [["tea", "milk"], ["tea"], ["milk", "jam", "tea", "tea"], [], ["jam", "milk"]]
NAMES = ["jam", "milk", "tea"]
FLAGS = np.array([[name in basket for name in NAMES] for basket in SHOP])


@settings(max_examples=120)
@given(BASKETS, st.integers(1, 4), st.none() | st.integers(1, 4), KERNELS)
def test_every_kind_equals_brute_force(baskets, least, max_len, ops):
    every = frequent(baskets, least, 7)
    wanted = {
        "all": lambda items: True,
        "closed": lambda items: not any(o > items and n == every[items] for o, n in every.items()),
        "maximal": lambda items: not any(other > items for other in every),
    }
    for kind, is_kind in wanted.items():
        found = ta.apriori(baskets, min_count=least, max_len=max_len, kind=kind, backend=ops)
        expected = {s: n for s, n in every.items() if len(s) <= (max_len or 7) and is_kind(s)}
        assert (len(found), dict(found)) == (len(expected), expected)
        assert found.lengths.tolist() == [len(items) for items, _ in found]


@settings(max_examples=120)
@given(BASKETS, st.integers(1, 3), st.sampled_from([0, 0.1, 0.5, 0.6, 1]), st.booleans())
def test_rules_equal_brute_force(baskets, least, confidence, closed):
    found = ta.apriori(baskets, min_count=least, kind="closed" if closed else "all")
    share = {s: Fraction(n, len(baskets)) for s, n in frequent(baskets, least, 7).items()}
    expected = {}
    for whole, _ in found:
        for left in (frozenset(a) for k in range(1, len(whole)) for a in combinations(whole, k)):
            both, a, b = share[whole], share[left], share[whole - left]
            if both / a >= Fraction(str(confidence)):
                conviction = (1 - b) / (1 - both / a) if both < a else np.inf
                measures = both, both / a, both / a / b, both - a * b, conviction
                expected[left, whole - left] = tuple(map(float, measures))
    rules = found.rules(min_confidence=confidence)
    assert (len(rules), {rule[:2]: rule[2:] for rule in rules}) == (len(expected), expected)


def test_small_batches_and_blocks_change_nothing(numpy_ops, monkeypatch):
    flags = np.random.default_rng(0).random((3000, 300)) < np.geomspace(0.6, 0.001, 300) ** 1.7
    expected = list(ta.apriori(flags, min_count=40, backend=numpy_ops))
    monkeypatch.setattr(mining, "_CELLS_AT_ONCE", 3000)
    ta.set_memory_limit(40_000)
    try:
        assert list(ta.apriori(flags, min_count=40, backend=numpy_ops)) == expected
    finally:
        ta.set_memory_limit(None)
    assert max(len(items) for items, _ in expected) > 3


NAMED = {
    "sets": [set(basket) for basket in SHOP],
    "generators": (iter(basket) for basket in SHOP),
    "series": pd.Series(SHOP),
    "arrays": [np.array(basket) for basket in SHOP],
    "padded": np.array([[*basket, None, np.nan, None, None][:4] for basket in SHOP], object),
    "frame": pd.DataFrame(FLAGS, columns=NAMES),
    "mixed frame": pd.DataFrame(FLAGS, columns=NAMES).astype({"jam": "Int8", "tea": float}),
    "sparse frame": pd.DataFrame(FLAGS, columns=NAMES).astype(pd.SparseDtype(bool, False)),
}
NUMBERED = {
    "repeats": sparse.coo_array((np.ones(256 * 8, np.uint8), np.tile(FLAGS.nonzero(), 256))),
    "numpy": np.asfortranarray(FLAGS),
    "ones": FLAGS.astype(np.float32),
    "jax": jnp.asarray(FLAGS),
    "counts": sparse.coo_matrix(3 * FLAGS),
    "stored zeros": sparse.csr_array((FLAGS.ravel(), np.tile([0, 1, 2], 5), 3 * np.arange(6))),
}


@pytest.mark.parametrize("form", NAMED | NUMBERED)
def test_every_form_of_input(form):
    names = dict(enumerate(NAMES)) if form in NUMBERED else dict(zip(NAMES, NAMES, strict=True))
    found = ta.apriori((NAMED | NUMBERED)[form], 0.2)
    assert {frozenset(map(names.get, s)): n for s, n in found} == frequent(SHOP, 1, 3)
    assert found.n_baskets == 5
    assert dict(pickle.loads(pickle.dumps(found))) == dict(found)


def test_frames_have_mlxtends_columns():
    found = ta.apriori(SHOP, min_count=2)
    assert found.to_pandas().iloc[0].to_dict() == {"support": 0.4, "itemsets": {"jam"}, "count": 2}
    assert found.rules(1).to_pandas().to_dict("records") == [
        {"antecedents": {"jam"}, "consequents": {"milk"}}
        | {"antecedent support": 0.4, "consequent support": 0.6, "support": 0.4, "confidence": 1}
        | {"lift": 5 / 3, "leverage": 0.16, "conviction": np.inf}
    ]
    assert found.top(2) == [({"tea"}, 3), ({"milk"}, 3)]
    assert [rule.lift for rule in found.rules(0).top(3, by="lift")] == [5 / 3, 5 / 3, 10 / 9]


@pytest.mark.parametrize("baskets", [SHOP, [[], []], np.zeros((3, 0), bool)])
def test_nothing_found_is_no_error(baskets):
    found = ta.apriori(baskets, 1)
    assert list(found) == list(found.rules()) == found.top() == found.rules().top() == []
    assert (found.to_pandas().shape, found.rules().to_pandas().shape) == ((0, 3), (0, 9))


@pytest.mark.parametrize(
    ("support", "count", "n"),
    [(0.07, 7, 100), (np.float32(0.07), 7, 100), (5 / 6, 5, 6), (Fraction(1, 3), 1, 3), (1, 9, 9)],
)
def test_a_share_is_reached_exactly(support, count, n):
    baskets = [["on", "under"]] * (count - 1) + [["on"]] + [[]] * (n - count)
    assert dict(ta.apriori(baskets, support)) == {frozenset(["on"]): count}


def test_many_rare_items_take_little_memory(numpy_ops):
    flags = sparse.random_array((20_000, 600), density=0.02, rng=0, format="csr")
    ta.apriori(flags, 0.01, backend=numpy_ops)  # compiling takes memory too
    tracemalloc.start()
    try:
        assert len(ta.apriori(flags, 0.01, backend=numpy_ops)) == 600
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("others", [[], [[99]] * 5])
def test_an_explosion_is_foreseen(others, monkeypatch):
    baskets = [list(range(40))] * 4 + others
    assert len(ta.apriori(baskets, min_count=4, max_len=2)) == 820 + bool(others)
    monkeypatch.setattr(mining, "_CELLS_AT_ONCE", 3)  # no later level could be cut into batches
    with pytest.raises(MemoryError, match=r"max_itemsets=10,000,000 .* max_len"):
        ta.apriori(baskets, min_count=4)


def test_very_many_items_with_few_pairs():
    baskets = [[i, i + 1] for i in range(200_000)] * 2 + [[0, 2], [1, 3, 4, 5], [3, 4, 5]]
    assert dict(ta.apriori(baskets, min_count=2)) == frequent(baskets, 2, 3)


def test_dates_and_text_with_a_nul_stay_themselves():
    days = pd.date_range("2020", periods=2, unit="ns")
    assert ta.apriori([days.to_numpy()], 1, kind="maximal").top() == [(set(days), 1)]
    assert len(ta.apriori(np.array([["a\0b", "a\0c"]]), 1)) == 3


@pytest.mark.parametrize("kind", [list, tuple, set])
@pytest.mark.parametrize("late", [2**31, 2**32 - 1, 2**32, -1, 2**63 - 1, 2**63, 7.5, "7"])
def test_an_item_of_another_range_after_many_small_ones_stays_itself(kind, late):
    baskets = [[0, 7]] * 1500 + [kind([7, late])]
    found = dict(ta.apriori(baskets, min_count=1))
    assert found == frequent(baskets, 1, 2)
    assert {type(item) for items in found for item in items} == {int, type(late)}


def test_sets_with_an_implied_item_are_not_counted_in_the_baskets(monkeypatch):
    counted, counts = [], mining.Counter.counts
    monkeypatch.setattr(mining.Counter, "counts", lambda *a: counted.append(a[1]) or counts(*a))
    baskets = [list("abcdef")] * 3 + [list("uvwxyz")] * 2
    assert dict(ta.apriori(baskets, min_count=2)) == frequent(baskets, 2, 6)
    assert [len(sets) for sets in counted] == [2]


def test_the_limits_are_exact():
    assert len(ta.apriori(SHOP, 0.2, max_itemsets=7).rules(0, max_rules=12)) == 12
    with pytest.raises(MemoryError, match="max_itemsets=6"):
        ta.apriori(SHOP, 0.2, max_itemsets=6)
    with pytest.raises(MemoryError, match="max_rules=11"):
        ta.apriori(SHOP, 0.2).rules(0, max_rules=11)


@pytest.mark.parametrize(
    ("baskets", "options", "message"),
    [
        (SHOP, {"min_support": 0}, "above 0"),
        (SHOP, {"min_support": 5}, "from 0 to 1, not 5; for a number of baskets, use min_count"),
        (SHOP, {"min_support": np.nan}, "from 0 to 1"),
        (SHOP, {"min_support": None}, "either min_support"),
        (SHOP, {"min_count": 2}, "either min_support"),
        (SHOP, {"min_support": None, "min_count": 0.5}, "min_count must be a whole number"),
        (SHOP, {"max_len": 0}, "max_len must be"),
        (SHOP, {"kind": "open"}, "choose from 'all'"),
        ([], {}, "There are 0 baskets"),
        ("shop.csv", {}, "read_baskets"),
        ([["tea"], "milk"], {}, "Basket 1 is 'milk'"),
        ([{"tea": False}], {}, "Basket 0 is {'tea': False}"),
        (FLAGS.tolist(), {}, "rows of 0 and 1"),
        ((1 * FLAGS).astype(object), {}, "rows of 0 and 1"),
        (np.ma.masked_equal(FLAGS, 0), {}, "masked"),
        ([[["tea"]]], {}, "must be hashable"),
        (np.array([[1, 0], [4, 7]]), {}, "Row 1 has 4 in column 0"),
        (pd.DataFrame({"order": [1], "item": ["tea"]}), {}, "'tea' in column 'item'"),
        (pd.DataFrame({"tea": [True, None]}), {}, "Row 1 has None"),
        (pd.DataFrame([[1, 0]], columns=["tea", "tea"]), {}, "Several columns are named 'tea'"),
        (sparse.csr_array([[-1.0]]), {}, "negative"),
    ],
)
def test_bad_input_is_named(baskets, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ta.apriori(baskets, **{"min_support": 0.5} | options)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "least", "n_itemsets"),
    [
        ("retail.dat.gz", 45, 19_242),
        ("T10I4D100K.dat.gz", 100, 27_532),
        ("chess.dat", 1918, 254_944),
        ("mushroom.dat", 813, 574_431),
        ("groceries.csv", 10, 13_492),
    ],
)
def test_real_baskets_give_pyfims_answers(data, name, least, n_itemsets):
    import fim

    with (gzip.open if name.endswith(".gz") else open)(data / "baskets" / name, "rt") as lines:
        baskets = [line.rstrip("\n").split("," if name.endswith("csv") else None) for line in lines]
    assert len(ta.apriori(baskets, min_count=least)) == n_itemsets
    for kind, target in (("all", "s"), ("closed", "c"), ("maximal", "m")):
        theirs = {
            frozenset(s): n for s, n in fim.eclat(baskets, target, -least) if n < len(baskets)
        }
        found = ta.apriori(baskets, min_count=least, kind=kind)
        assert {s: n for s, n in found if n < len(baskets)} == theirs  # pyfim omits those of all
    theirs = fim.arules(baskets, supp=-least, conf=61.23, zmin=2, zmax=3, report="a", mode="o")
    rules = ta.apriori(baskets, min_count=least, max_len=3).rules(0.6123)
    ours = {(*r.consequent, r.antecedent, round(r.support * len(baskets))) for r in rules}
    expected = {(head, frozenset(body), count) for head, body, count in theirs}
    assert {rule for rule in ours if len(rule) == 3} == expected
