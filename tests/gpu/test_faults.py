"""Faults planted in the backend, which the cases that the gate runs must catch."""

import inspect
import re
from importlib import import_module

import pytest

from tenalgos_cupy.gate import PASSED
from tenalgos_cupy.trial import cases_of, fusing_only, verdict

from .stand_in import stand_in

pytestmark = pytest.mark.triton

# The kernel on trial, the function changed, and its source before and after.
FAULTS = {
    "no mask on features": (
        "group_floors",
        "addressing.load_points",
        ", features < n_features, 0.0",
        "",
    ),
    "no mask on the store": ("all_keys", "addressing.store_tile", "tile, own)", "tile)"),
    "no slack": ("group_floors", "shortlist.product_slack", "return slack_of", "return 0.0  #"),
    "no allowance for underflow": ("group_floors", "shortlist._prepare", "16 * n_features", "0"),
    "heads only": ("group_floors", "shortlist._floors", "tl.dot(left - head,", "tl.dot(0 * head,"),
    "a group misses a row": (
        "group_floors",
        "shortlist._group_floors",
        "range(size)",
        "range(1, size)",
    ),
    "near ties are not in doubt": (
        "guess_centers",
        "shortlist._guess_centers",
        "second <= ceiling",
        "second < lowest",
    ),
    "no second across tiles": (
        "guess_centers",
        "shortlist._guess_centers",
        "tl.maximum(lowest, best)",
        "float('inf')",
    ),
    "no share for rounding": ("group_floors", "rough._share", "* balance", "* 0"),
    "no spread for overflow": ("group_floors", "halves._halve", "spread, _WILD", "spread, 1.0"),
    "a long group ends early": (
        "group_floors",
        "rough._rough_floors",
        "where(ends,",
        "where(True,",
    ),
    "rough ties are not in doubt": (
        "guess_centers",
        "rough._rough_centers",
        "second <= ceiling",
        "second <= lowest",
    ),
    "ties by lane, not by column": (
        "smallest",
        "selection._keep_lower",
        "columns < pl",
        "columns > pl",
    ),
    "a lane is searched in part": (
        "smallest",
        "selection._smallest",
        "n_columns, DEPTH * L",
        "1, DEPTH * L",
    ),
    "features out of order": ("pair_keys", "keys._pair_keys", "a, c = ", "c, a = "),
    "a chunk too few": ("scatter_add", "totals._add_chunks", "chunks < stop", "chunks + 1 < stop"),
    "NaN is not seen": ("cell_range", "cells._ranges", "values != values", "known != known"),
    "no row scale": ("pair_keys", "addressing.load_points", "scale is not None", "False"),
    "repeated rows count": (
        "cluster_totals",
        "totals._load_members",
        "places < length",
        "places >= 0",
    ),
    "repeated rows gain": ("candidate_gains", "keys._candidate_gains", ", own_rows, 0.0", ""),
    "the last of tied classes": ("summarize", "posterior._normalize", "tl.min(", "tl.max("),
    "odds from zero": ("summarize", "posterior._normalize", "[0] - highest", "[0]"),
    "plain TF32": ("em_statistics", "gaussian.product", '"tf32x3"', '"tf32"'),
    "a square of the factor is left out": (
        "em_statistics",
        "gaussian._full_scores",
        "column + 1",
        "column",
    ),
    "repeated rows have shares": ("em_statistics", "moments._full_moments", ", own, 0.0", ""),
    "small shares are skipped": ("em_statistics", "moments._full_moments", "> 0:", "> 0.5:"),
    "no weights": ("em_statistics", "posterior._normalize", "kept * ", "kept + 0 * "),
    "missing cells count": (
        "class_moments",
        "totals._chunk_moments",
        "is_known, w",
        "counts, w",
    ),
    "a row runs into the next": (
        "sparse_scores",
        "linear._sparse_scores",
        "entries < ",
        "entries <= ",
    ),
    "repeated probes count": ("kernel_sums", "similarity._kernel_sums", ", own_seats, 0.0", ""),
    "no origin": ("kernel_matrices", "similarity._values", "x - origin, y - origin", "x, y"),
    "first-order partners": ("optimize_pairs", "smo._optimize_pairs", "excess * lengths", "excess"),
    "no kink at zero": (
        "optimize_pairs",
        "smo._optimize_pairs",
        "values < 0, 0.0",
        "values < 0, upper",
    ),
    "a run of words is skipped": (
        "support_counts",
        "itemsets._support_counts",
        "(run + 1) * run_words",
        "run_words",
    ),
    "pairs across baskets": (
        "pair_counts",
        "itemsets._count_pairs",
        "- entries - 1,",
        "- entries,",
    ),
    "pieces are weighted twice": ("spread", "edges._stages", "bounds = None,", "bounds = data,"),
    "a threshold goes right": ("descend", "descent._descend", "value > thr", "value >= thr"),
    "NaN goes left": ("descend", "descent._descend", " & (value == value)", ""),
    "the search for a link ends early": ("descend", "descent._linked", "low) > 0", "low) > 1"),
    "no sums of earlier chunks": (
        "best_cuts",
        "splits._sides",
        "is_later, 0.0)",
        "is_later, 0.0) * 0",
    ),
    "cuts between equals": (
        "best_cuts",
        "splits._score",
        "ranks < following",
        "ranks <= following",
    ),
    "missing values stay right": ("best_cuts", "splits._sides", "left += without_value", "pass"),
    "the last of tied cuts": (
        "best_cuts",
        "splits._choose_cuts",
        "tl.min(tl.where(gains >= enough, places, _MISSING_RANK)",
        "tl.max(tl.where(gains >= enough, places, -1)",
    ),
    "cases keep their numbers": (
        "partition",
        "partition._pass_on",
        "tl.load(numbers + cases, is_kept, 0)",
        "cases",
    ),
    "rounding breaks ties": (
        "best_cuts",
        "splits._choose_cuts",
        "best - tl.load(limits + 4) * tl.abs(best) - tl.load(floors + node)",
        "best",
    ),
}


def plant(monkeypatch, place, before, after):
    module, name = place.split(".")
    function = getattr(import_module(f"tenalgos_cupy.{module}"), name)
    function = getattr(function, "fn", function)
    source = inspect.getsource(function).removeprefix("@jit\n")
    assert source.count(before) == 1
    changed = {}
    exec(source.replace(before, after), function.__globals__, changed)
    monkeypatch.setattr(function, "__code__", changed[name].__code__)


def on_trial(kernel):
    ops = fusing_only(stand_in(tensor_cores=True), kernel)
    return verdict(ops, {name: case for name, case in cases_of(kernel).items() if not case.heavy})


@pytest.mark.parametrize(("kernel", "place", "before", "after"), FAULTS.values(), ids=FAULTS)
def test_a_fault_fails_the_trial(monkeypatch, kernel, place, before, after):
    plant(monkeypatch, place, before, after)
    assert re.search(r": (AssertionError|BadAccess):", on_trial(kernel))


def test_a_fault_is_not_blamed_on_another_kernel_of_the_same_case(monkeypatch):
    plant(monkeypatch, *FAULTS["no mask on the store"][1:])
    assert set(cases_of("all_keys")) & set(cases_of("pair_keys"))
    assert on_trial("pair_keys") == PASSED


def test_every_fused_kernel_has_cases():
    from tenalgos_cupy.fused import FUSED

    assert all(cases_of(kernel.__name__) for kernel in FUSED)
