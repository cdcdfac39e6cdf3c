"""Each kernel against brute force."""

import numpy as np

from tenalgos.conformance import reference
from tenalgos.conformance.case import (
    as_block,
    case,
    expect_close,
    expect_equal,
    expect_nearest,
    expect_on_device,
    held,
    put,
    require,
)
from tenalgos.conformance.inputs import HARD, hard_input, wide_rivals
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import (
    Block,
    Entries,
    inverse_norms,
    largest_magnitude,
    ordered_sum,
    row_of_each,
)
from tenalgos.kernels.clusters import (
    Totals,
    candidate_gains,
    closest_keys,
    cluster_totals,
    gain_bounds,
    move_to_means,
    running_mass,
)
from tenalgos.kernels.distance import all_keys, pair_keys
from tenalgos.kernels.metric import metric_named
from tenalgos.kernels.nearest import as_block as whole_block
from tenalgos.kernels.nearest import k_nearest, nearest_center, nearest_in_groups
from tenalgos.kernels.pairwise import distance_matrix, may_be_within, within_radius
from tenalgos.kernels.primitives import scatter_add, smallest, sum_terms
from tenalgos.kernels.revise import flagged
from tenalgos.kernels.shortlist import group_floors, guess_centers, origin_of, sample_of

ORDERS = 1, 2, np.inf, 3, 1.5, 0.5
TYPES = "float32", "float64"


def _per_row(ops: Backend, block: Block, values: HostArray) -> Array:
    return put(ops, np.pad(values, (0, block.values.shape[0] - len(values))))


def _expect_keys(ops: Backend, actual: Array, expected: HostArray, p: float = 2) -> None:
    """Bit for bit, apart from powers, which libraries round differently."""
    expect_close(ops, actual, expected, within=0 if p in (1, 2, np.inf) else 1e-14)


@case(scatter_add)
def scatter_add_counts_repeats(ops: Backend) -> None:
    random = np.random.default_rng(0)
    bins, values = random.integers(0, 9, 500, np.int32), random.integers(-9, 9, (500, 3))
    sums = scatter_add(ops, put(ops, bins), put(ops, values.astype(np.float32)), n_bins=11)
    expect_equal(sums, (bins == np.arange(11)[:, None]) @ values)


@case(scatter_add, each=[1, 3, 200])
def scatter_add_sums_long_and_empty_bins(ops: Backend, width: int) -> None:
    random = np.random.default_rng(0)
    bins = random.permutation(np.repeat([1, 2, 3, 5, 6], [1, 255, 256, 257, 1300]))
    values = random.integers(-9, 9, (len(bins), width))
    sums = scatter_add(ops, put(ops, bins.astype(np.int32)), put(ops, values * 1.0), n_bins=8)
    expect_equal(sums, (bins == np.arange(8)[:, None]) @ values)


@case(scatter_add, heavy=True)
def scatter_add_passes_the_float32_ceiling(ops: Backend) -> None:
    n = 17_000_000
    bins, ones = put(ops, np.zeros(n, np.int32)), put(ops, np.ones((n, 1), np.float32))
    expect_equal(scatter_add(ops, bins, ones, n_bins=1), [[n]])


@case(sum_terms, each=[3, 70])
def terms_are_summed_by_bin(ops: Backend, width: int) -> None:
    def terms_of(bins: Array, values: Array, absent: None) -> tuple[Array, Array]:
        return values, values[:, :1] * ops.cast(bins, ops.wide)[:, None]

    random = np.random.default_rng(0)
    bins, values = random.integers(0, 5, 101, np.int32), random.integers(-9, 9, (101, width))
    sums = sum_terms(ops, terms_of, 32, put(ops, bins), put(ops, values * 1.0), None, n_bins=6)
    expected = (bins == np.arange(6)[:, None]) @ values
    expect_equal(sums[0], expected)
    expect_equal(sums[1], expected[:, :1] * np.arange(6)[:, None])


@case(smallest, each=[1, 7, 3001])
def smallest_breaks_ties_by_column(ops: Backend, k: int) -> None:
    choices = [-np.inf, -1, -0.0, 0.0, *range(1, 300), np.inf]
    values = np.random.default_rng(0).choice(choices, (9, 3001))
    values[0], values[1, 4:] = 5, np.inf
    expected = np.argsort(values, axis=1, kind="stable")[:, :k]
    expect_equal(smallest(ops, put(ops, values), k=k), expected)


@case(smallest, each=TYPES)
def smallest_of_long_rows(ops: Backend, dtype: str) -> None:
    """In the last row, all the smallest are a power of two apart."""
    values = np.random.default_rng(0).integers(1, 50_000, (2, 140_001)).astype(dtype)
    values[0, -1], values[1, 5::1024] = 0, -np.arange(137) // 2
    expected = np.argsort(values, axis=1, kind="stable")[:, :13]
    expect_equal(smallest(ops, put(ops, values), k=13), expected)


@case(smallest, each=[5, 60])
def smallest_of_values_that_float32_cannot_tell_apart(ops: Backend, n_close: int) -> None:
    random = np.random.default_rng(0)
    values = held(ops, random.uniform(2, 3, (3, 501)))
    values[:, -n_close:] = held(ops, 1 + 1e-12 * random.integers(9, size=(3, n_close)))
    expected = np.argsort(values, axis=1, kind="stable")[:, :4]
    expect_equal(smallest(ops, put(ops, values), k=4), expected)


@case(smallest)
def smallest_of_values_that_differ_in_the_last_bits(ops: Backend) -> None:
    values = held(ops, 1 + 2.0**-52 * np.random.default_rng(0).integers(90, size=(3, 501)))
    expected = np.argsort(values, axis=1, kind="stable")[:, :400]
    expect_equal(smallest(ops, put(ops, values), k=400), expected)


@case(flagged, each=[0, 1, 700])
def flagged_rows_come_in_order(ops: Backend, n_flagged: int) -> None:
    flags = np.random.default_rng(0).permutation(3001) < n_flagged
    found = [row for rows in flagged(ops, put(ops, flags)) for row in ops.to_host(rows).tolist()]
    expected = np.flatnonzero(flags).tolist()
    require(found == expected + expected[-1:] * (len(found) - n_flagged), "The rows differ.")


@case(row_of_each, each=[5, 8])
def entries_skip_empty_rows(ops: Backend, n_entries: int) -> None:
    cells, bounds = put(ops, np.zeros(n_entries, np.int32)), np.array([0, 0, 2, 2, 2, 5, 5, 5])
    rows = row_of_each(ops, Entries(cells, cells, put(ops, bounds.astype(np.int32))))
    expect_equal(rows, [1, 1, 4, 4, 4, 6, 6, 6][:n_entries])


@case(origin_of, each=["plain", "binary", "outliers"])
def the_origin_is_a_median(ops: Backend, name: str) -> None:
    block = as_block(ops, hard_input(ops, name)[0])
    expect_equal(origin_of(ops, block), np.median(ops.to_host(sample_of(ops, block)), axis=0))


@case(ordered_sum, each=[1, 50])
def ordered_sum_goes_left_to_right(ops: Backend, n_rows: int) -> None:
    terms = held(ops, np.random.default_rng(0).lognormal(sigma=5, size=(n_rows, 77)))
    expect_equal(ordered_sum(ops, put(ops, terms)), sum(terms.T))


@case(largest_magnitude, each=TYPES)
def largest_magnitude_sees_every_value(ops: Backend, dtype: str) -> None:
    for value in (-99, np.nan, np.inf, -np.inf):
        for place in (0, 300, 21_006):
            values = np.ones((3001, 7), dtype)
            values.flat[place] = value
            largest = float(largest_magnitude(ops, put(ops, values)))
            require(largest == 99 if value == -99 else not np.isfinite(largest), f"Missed {value}.")


@case(inverse_norms, each=["plain64", "binary", "outliers"])
def inverse_norms_are_exact(ops: Backend, name: str) -> None:
    X, _ = hard_input(ops, name)
    lengths = np.sqrt(reference.keys(X, np.zeros_like(X[:1])))[:, 0]
    expected = 1 / np.where(lengths > 0, lengths, np.inf)
    expect_close(ops, inverse_norms(ops, put(ops, X)), expected, within=0)


@case(pair_keys, all_keys, each=ORDERS)
def keys_equal_brute_force(ops: Backend, p: float) -> None:
    X, queries = hard_input(ops, "plain")
    expected = reference.keys(X, queries, p)
    random = np.random.default_rng(0)
    rows, partners = (random.integers(0, size, 333, np.int32) for size in expected.shape)
    block, probes = as_block(ops, X), put(ops, queries)
    keys = pair_keys(ops, block, put(ops, rows), probes, put(ops, partners), p=p)
    _expect_keys(ops, keys, expected[rows, partners], p)
    wide = (put(ops, side.astype(np.float64)) for side in (X, queries))
    expect_close(ops, all_keys(ops, *wide, p=p), expected, within=1e-14)


@case(pair_keys, each=["mirrored64", "decimal_grid64"])
def pair_keys_round_like_the_reference(ops: Backend, name: str) -> None:
    X, queries = hard_input(ops, name)
    block, partners = as_block(ops, X), np.arange(len(X), dtype=np.int32) % len(queries)
    keys = pair_keys(ops, block, None, put(ops, queries), _per_row(ops, block, partners), p=2)
    expected = reference.keys(X, queries)[np.arange(len(X)), partners]
    _expect_keys(ops, ops.to_host(keys)[: len(X)], expected)


@case(guess_centers, group_floors, each=HARD)
def shortlists_keep_their_bounds(ops: Backend, name: str) -> None:
    X, queries = hard_input(ops, name)
    block, probes, keys = as_block(ops, X), put(ops, queries), reference.keys(X, queries)
    labels, doubtful = (
        ops.to_host(array)[: len(X)] for array in guess_centers(ops, block, whole_block(probes))
    )
    expect_equal(labels[~doubtful], keys.argmin(axis=1)[~doubtful])
    exact = np.minimum.reduceat(keys, np.arange(0, len(X), 4)).T
    floors = ops.to_host(group_floors(ops, block, probes, size=4, p=2))[:, : exact.shape[1]]
    require(np.all(floors <= exact), "A floor is above an exact key.")
    for size in (4, 256):
        rough = ops.to_host(group_floors(ops, block, probes, size=size, p=2, rough=True))
        of_groups = np.minimum.reduceat(keys, np.arange(0, len(X), size)).T
        require(np.all(rough[:, : of_groups.shape[1]] <= of_groups), "A rough floor is too high.")
        if name in ("plain", "offset"):
            require(np.all(rough[:, 0] > 0.98 * of_groups[:, 0]), "The rough floors are loose.")
    single = ops.to_host(group_floors(ops, block, probes, size=1, p=2))[:, : len(X)]
    require(np.all(single <= keys.T), "The floor of a single row is above its exact key.")
    if name in ("plain", "offset"):  # bounds that hold are of no use unless they are tight
        require(doubtful.mean() < 0.2 and np.all(floors > 0.98 * exact), "The bounds are loose.")


@case(nearest_center, each=HARD)
def nearest_center_is_exact(ops: Backend, name: str) -> None:
    X, centers = hard_input(ops, name)
    labels = nearest_center(ops, as_block(ops, X), put(ops, centers))
    expect_on_device(ops, labels)
    require(labels.dtype == ops.xp.int32, "Labels are not int32.")
    expect_nearest(ops, ops.to_host(labels)[: len(X), None], reference.keys(X, centers))


@case(nearest_center, cluster_totals, each=["plain", "plain64", "grid"])
def scratch_never_changes_an_answer(ops: Backend, name: str) -> None:
    """One block meets centres that come from afar, creep, leave, return and change in number."""
    X, centers = hard_input(ops, name)
    random, block = np.random.default_rng(0), as_block(ops, X)
    weights = held(ops, random.choice([0, 0.1, 3], len(X)))
    on_device = _per_row(ops, block, weights)
    course = [centers[:9]]
    for size in (0, 1e-3, 1e-2, 0.1, 0.1):
        course.append(course[-1] + size * random.normal(size=course[0].shape).astype(X.dtype))
    for moved in (course[0] + 1e12, *course, course[0] + 1e12, course[0], centers[:1]):
        labels = nearest_center(ops, block, put(ops, moved))
        found = ops.to_host(labels)[: len(X)]
        expect_nearest(ops, found[:, None], reference.keys(X, moved))
        totals = cluster_totals(ops, block, on_device, labels, put(ops, moved))
        for actual, expected in zip(
            totals, reference.totals(X, weights, found, moved), strict=True
        ):
            expect_close(ops, actual, expected, within=1e-11, of=np.abs(expected).max())


@case(cluster_totals, each=["offset", "offset64", "outliers", "one_feature", "near_copies"])
def cluster_totals_do_not_cancel(ops: Backend, name: str) -> None:
    X, centers = hard_input(ops, name)
    block, labels = as_block(ops, X), reference.keys(X, centers).argmin(axis=1).astype(np.int32)
    totals = cluster_totals(ops, block, None, _per_row(ops, block, labels), put(ops, centers))
    weight, residual, inertia = reference.totals(X, np.ones(len(X)), labels, centers)
    spread = np.sqrt(weight * inertia)[:, None] + (inertia == 0)[:, None]
    expect_equal(totals.weight, weight)
    expect_close(ops, ops.to_host(totals.residual) / spread, residual / spread, within=1e-11, of=1)
    expect_close(ops, totals.inertia, inertia, within=1e-11)


@case(move_to_means, each=TYPES)
def centers_move_unless_they_have_no_rows(ops: Backend, dtype: str) -> None:
    random = np.random.default_rng(0)
    centers, residual = held(ops, random.normal(size=(2, 5, 19)).astype(dtype))
    weight, inertia = held(ops, np.array([[2, 0, 0.5, 8, 0], [1, 0, 2, 4, 0]]))
    totals = Totals(*(ops.cast(put(ops, a), ops.wide) for a in (weight, residual, inertia)))
    stored = put(ops, centers)
    moved, report = move_to_means(ops, stored, stored, totals, spherical=False)
    means = (centers + residual * np.array([[0.5], [0], [2], [0.125], [0]])).astype(centers.dtype)
    expect_equal(moved, means)
    expect_close(ops, report, [((means - centers.astype(float)) ** 2).sum(), 7, 3], within=1e-14)


@case(k_nearest, each=HARD)
def k_nearest_is_exact(ops: Backend, name: str) -> None:
    X, queries = hard_input(ops, name)
    keys = reference.keys(queries, X)
    found = k_nearest(ops, as_block(ops, X), put(ops, queries), np.inf, k=5, p=2)
    expect_on_device(ops, *found)
    expect_nearest(ops, found.rows, keys)
    _expect_keys(ops, found.keys, np.sort(keys, axis=1)[:, :5])


@case(k_nearest, nearest_in_groups, each=[1, 2, np.inf])
def k_nearest_of_many_rows_and_features(ops: Backend, p: float) -> None:
    """Long sums show any that are fused or out of order."""
    X = held(ops, np.random.default_rng(0).lognormal(size=(201, 77)))
    for queries in (X[:1] + 1, X[:40] + 1):
        found = k_nearest(ops, as_block(ops, X), put(ops, queries), np.inf, k=150, p=p)
        keys = reference.keys(queries, X, p)
        expect_nearest(ops, found.rows, keys)
        _expect_keys(ops, found.keys, np.sort(keys, axis=1)[:, :150], p)


@case(k_nearest, each=TYPES, heavy=True)
def k_nearest_among_many_wide_rows(ops: Backend, dtype: str) -> None:
    X, queries = wide_rivals(ops, 12_007, dtype)
    found = k_nearest(ops, as_block(ops, X), put(ops, queries), np.inf, k=2, p=2)
    expect_nearest(ops, found.rows, reference.keys(queries, X))


@case(nearest_center, each=TYPES, heavy=True)
def nearest_of_many_wide_centers(ops: Backend, dtype: str) -> None:
    centers, X = wide_rivals(ops, 1003, dtype)
    X = np.tile(X, (5, 1))
    block = as_block(ops, X)
    for moved in (centers, centers + np.roll(centers - 100, 1, axis=0) / 300):
        labels = ops.to_host(nearest_center(ops, block, put(ops, moved)))
        expect_nearest(ops, labels[: len(X), None], reference.keys(X, moved))


@case(k_nearest, each=[1, np.inf, 3, 1.5, 0.5])
def k_nearest_of_any_order(ops: Backend, p: float) -> None:
    for name in ("offset", "binary", "outliers", "offset64"):
        X, queries = hard_input(ops, name)
        found = k_nearest(ops, as_block(ops, X), put(ops, queries), np.inf, k=5, p=p)
        expect_nearest(ops, found.rows, reference.keys(queries, X, p))


@case(k_nearest, each=[1, 2, np.inf, 3], heavy=True)
def k_nearest_in_few_dimensions(ops: Backend, p: float) -> None:
    """Enough rows and queries for a spatial index, half of them on a grid and many the same."""
    random = np.random.default_rng(0)
    values = random.normal(size=(12_400, 3)) * [1, 10, 0.1]
    values[::2], values[::7] = values[::2].round(), 1
    for dtype in TYPES:
        X, queries = np.split(held(ops, values.astype(dtype)), [12_001])
        found = k_nearest(ops, as_block(ops, X), put(ops, queries), np.inf, k=7, p=p)
        expect_nearest(ops, found.rows, reference.keys(queries, X, p), exactly=p != 3)


@case(k_nearest)
def k_nearest_stops_at_the_limit(ops: Backend) -> None:
    X, queries = hard_input(ops, "binary")
    expected = np.sort(reference.keys(queries, X), axis=1)[:, :30]
    found = k_nearest(ops, as_block(ops, X), put(ops, queries), 1.0, k=30, p=2)
    expect_equal(found.keys, np.where(expected <= 1, expected, np.inf))


@case(
    k_nearest,
    nearest_center,
    guess_centers,
    group_floors,
    cluster_totals,
    pair_keys,
    each=["plain", "near_copies", "offset64"],
)
def kernels_apply_the_row_scale(ops: Backend, name: str) -> None:
    X, probes = hard_input(ops, name)
    X = X * (1 + np.arange(len(X)) % 7).astype(X.dtype)[:, None]
    block = as_block(ops, X, unit_length=True)
    X = held(ops, X * ops.to_host(block.scale)[: len(X), None])
    probes = held(ops, reference.unit(probes))
    keys = reference.keys(probes, X)
    expect_nearest(ops, k_nearest(ops, block, put(ops, probes), np.inf, k=5, p=2).rows, keys)
    labels = nearest_center(ops, block, put(ops, probes))
    expect_nearest(ops, ops.to_host(labels)[: len(X), None], keys.T)
    totals = cluster_totals(ops, block, None, labels, put(ops, probes))
    # A fused multiply-add does not round the scaled row, which shows between such near rows.
    expect_close(ops, ops.to_host(totals.inertia).sum(), keys.min(axis=0).sum(), within=1e-6)


@case(distance_matrix, each=HARD)
def distance_matrix_does_not_cancel(ops: Backend, name: str) -> None:
    X, probes = hard_input(ops, name)
    probes[0] = X[0]
    block = as_block(ops, X)
    found = distance_matrix(
        ops, block, put(ops, probes), metric=metric_named("euclidean"), dtype=block.values.dtype
    )
    require(found.dtype == block.values.dtype, "The distances have another type than asked for.")
    expected, within = np.sqrt(reference.keys(X, probes)), 1e-5 if X.itemsize == 4 else 1e-10
    expect_close(ops, ops.to_host(found)[: len(X)], expected, within)


@case(distance_matrix, each=["euclidean", "manhattan"], heavy=True)
def distance_matrix_sums_many_features(ops: Backend, name: str) -> None:
    X = np.full((1, 4096), 0.1, np.float32)  # equal terms all round the same way
    block, metric = as_block(ops, X), metric_named(name)
    found = distance_matrix(ops, block, put(ops, 0 * X), metric=metric, dtype=block.values.dtype)
    expect_close(ops, found, reference.distances(X, 0 * X, name), within=1e-5)


@case(within_radius, may_be_within, each=["plain", "offset64", "grid"])
def within_radius_equals_brute_force(ops: Backend, name: str) -> None:
    X, probes = hard_input(ops, name)
    block = as_block(ops, X)
    for metric in ("euclidean", "manhattan"):
        expected = reference.distances(probes, X, metric)
        steps = np.unique(expected.astype(np.float32))
        steps = np.append(steps, 2 * steps[-1] + 1)  # float32 may leave all the rows equal
        radius = (float(steps[len(steps) // 3]) + float(steps[len(steps) // 3 + 1])) / 2
        found = within_radius(ops, block, put(ops, probes), radius, metric=metric_named(metric))
        inside = expected <= radius
        near = may_be_within(ops, block, put(ops, probes), radius, metric=metric_named(metric))
        require(ops.to_host(near)[:, : len(X)][inside].all(), "A near pair was ruled out.")
        expect_equal(found.counts, inside.sum(axis=1))
        expect_equal(found.rows, inside.nonzero()[1] + block.start)
        expect_close(ops, put(ops, found.distances), expected[inside], within=1e-15)


@case(distance_matrix, each=ORDERS)
def distance_matrix_of_any_order(ops: Backend, p: float) -> None:
    for name, within in (("offset", 1e-5), ("offset64", 1e-10)):
        X, probes = hard_input(ops, name)
        block = as_block(ops, X)
        metric = metric_named("sqeuclidean" if p == 2 else "minkowski", p)
        found = distance_matrix(
            ops, block, put(ops, probes), metric=metric, dtype=block.values.dtype
        )
        expect_close(ops, ops.to_host(found)[: len(X)], reference.keys(X, probes, p), within)


@case(
    closest_keys,
    candidate_gains,
    gain_bounds,
    running_mass,
    each=["plain", "offset64", "two_far_groups", "grid", "outliers", "tiny"],
)
def seeding_passes_equal_brute_force(ops: Backend, name: str) -> None:
    X, probes = hard_input(ops, name)
    n, block, keys = len(X), as_block(ops, X), reference.keys(X, probes)
    weights = held(ops, np.random.default_rng(0).choice([0, 0.1, 3], n))
    on_device, closest, chosen = _per_row(ops, block, weights), None, []
    for new in ([0], [1], [2, 3, 4, 5, 6], [9], [60]):
        closest = closest_keys(ops, block, closest, put(ops, probes[new]))
        chosen += new
        expected = keys[:, chosen].min(axis=1)
        expect_close(ops, ops.to_host(closest)[:n], expected, within=1e-13)
        masses = running_mass(ops, block, on_device, closest)
        expect_close(ops, ops.to_host(masses)[:n], np.cumsum(weights * expected), within=1e-12)
        lower, upper = ops.to_host(
            gain_bounds(ops, block, on_device, closest, put(ops, probes[7:]))
        )
        gains = candidate_gains(ops, block, on_device, closest, put(ops, probes[7:]))
        wanted = weights @ np.maximum(expected[:, None] - keys[:, 7:], 0)
        expect_close(ops, gains, wanted, within=1e-11, of=expected.mean())
        bounded = np.minimum(np.maximum(wanted, lower), np.where(np.isnan(upper), np.inf, upper))
        expect_close(ops, bounded, wanted, within=1e-11, of=expected.mean())
    expect_equal(ops.to_host(running_mass(ops, block, None, None))[[0, -1]], [1, n])
