"""Faults planted in the fused NumPy kernels, each of which some conformance case must catch."""

import numpy as np
import pytest

from tenalgos import conformance
from tenalgos_numpy import centers, kdtree, levels, neighbors, seeding, totals
from tenalgos_numpy.jit import frozen


def wrap(monkeypatch, module, name, change):
    """Replace a function by `change(the function, its arguments)`."""
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: change(original, *arguments))


def trust_int16_products(monkeypatch):
    def without_slack(make, *arguments):
        level = make(*arguments)
        return level._replace(error=level.error._replace(per_product=0.0))

    wrap(monkeypatch, levels, "_int16_level", without_slack)


def trust_byte_products(monkeypatch):
    def without_residuals(make, frame, rows, probes):
        level = make(frame, rows, probes)
        terms = level.terms * np.array([1, 1, 0, 0], np.float32)
        return level._replace(terms=frozen(terms), error=level.error._replace(per_product=0.0))

    for module in (centers, neighbors):
        wrap(monkeypatch, module, "byte_level", without_residuals)


def trust_float32_differences(monkeypatch):
    wrap(
        monkeypatch,
        levels,
        "_float32_error",
        lambda *_: levels.Error(1.0, 0.0, 0.0, 0.0, 0.0, 3e38),
    )


def forget_that_centres_move(monkeypatch):
    monkeypatch.setattr(centers, "margin_losses", lambda *arguments: arguments[-1].fill(0))


def never_sum_afresh(monkeypatch):
    wrap(monkeypatch, totals, "_balance", lambda balance, *arguments: balance(*arguments) and False)


def drop_the_last_row(monkeypatch):
    def short(scan, source, rungs, queries, part, *rest):
        return scan(source, rungs, queries, slice(part.start, part.stop - 1), *rest)

    wrap(monkeypatch, neighbors, "scan", short)


def skip_boxes_that_tie(monkeypatch):
    def careless(build, source):
        tree = build(source)
        tree.lowest_rows.fill(len(source.values))
        return tree

    wrap(monkeypatch, kdtree, "build", careless)


def mark_only_even_lanes(monkeypatch):
    def partly(mark, *arguments):
        mark(*arguments)
        arguments[-2][:] &= np.uint64(0x5555_5555_5555_5555)

    wrap(monkeypatch, seeding, "_mark", partly)


@pytest.mark.parametrize(
    ("plant", "caught_by"),
    [
        (trust_int16_products, "k_nearest_is_exact:near_copies"),
        (trust_int16_products, "neighbors_at_the_widest_angle"),
        (trust_int16_products, "nearest_center_is_exact:near_copies"),
        (trust_byte_products, "k_nearest_among_many_wide_rows:float32"),
        (trust_byte_products, "nearest_of_many_wide_centers:float32"),
        (trust_float32_differences, "k_nearest_is_exact:outliers"),
        (forget_that_centres_move, "scratch_never_changes_an_answer:plain"),
        (never_sum_afresh, "scratch_never_changes_an_answer:plain"),
        (drop_the_last_row, "k_nearest_is_exact:plain"),
        (skip_boxes_that_tie, "k_nearest_in_few_dimensions:2"),
        (mark_only_even_lanes, "seeding_passes_equal_brute_force:plain"),
    ],
)
def test_fault_is_caught(plant, caught_by, monkeypatch):
    if plant in (trust_int16_products, trust_byte_products) and not levels.HAS_INTEGER_PRODUCTS:
        pytest.skip("This CPU has no integer levels.")
    fused, case = conformance.variants("numpy")[-1], conformance.CASES[caught_by]
    case.run(fused)
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        case.run(fused)
