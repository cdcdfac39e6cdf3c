"""Every variant, compiled by the real launcher and launched on a mock CuPy."""

import math
import re
import subprocess
from itertools import product

import numpy as np
import pytest

from tenalgos.algorithms.trees.tree import Splits
from tenalgos.core.backend import leafwise
from tenalgos.core.block import Entries, largest_magnitude
from tenalgos.kernels import classes, gaussian, itemsets, similarity, smo
from tenalgos.kernels.cases import Cases, Lists, Plan, partition
from tenalgos.kernels.clusters import candidate_gains, cluster_totals
from tenalgos.kernels.descent import descend
from tenalgos.kernels.distance import all_keys, pair_keys
from tenalgos.kernels.nearest import as_block
from tenalgos.kernels.posterior import summarize
from tenalgos.kernels.primitives import smallest
from tenalgos.kernels.shortlist import group_floors
from tenalgos.kernels.splits import Limits, Nodes, best_cuts
from tenalgos_cupy.backend import CupyBackend

from .mock_cupy import DeviceArray, on_device
from .stand_in import A100, H100, StandIn, stand_in

pytestmark = pytest.mark.triton

ZEROS = np.zeros(9, np.int32)
CALLS = {
    "guess_centers": lambda ops, block, p: guess_finely(ops, block, as_block(block.values)),
    "group_floors": lambda ops, block, p: group_floors(ops, block, block.values, size=2, p=p),
    "pair_keys": lambda ops, block, p: pair_keys(ops, block, None, block.values, ZEROS, p=p),
    "all_keys": lambda ops, block, p: all_keys(ops, block.values, block.values, p=p),
    "gains": lambda ops, block, p: candidate_gains(ops, block, None, np.ones(9), block.values),
    "totals": lambda ops, block, p: cluster_totals(ops, block, None, ZEROS, block.values),
}
PRODUCTS = "guess_centers", "group_floors"
TYPES, SCALES = ("float32", "float64"), ("plain", "scaled")
# Call, type, scale, features and order.
VARIANTS = [
    *product(PRODUCTS, TYPES, SCALES, [7, 8], [2]),
    *product(["pair_keys", "gains", "totals"], TYPES, SCALES, [8], [2]),
    *product(["pair_keys"], TYPES, ["plain"], [8], [1, math.inf]),
    *product(["all_keys"], ["float64"], ["plain"], [8], [1, 2, math.inf]),
]
# Shape, type of the rows, type of the Gaussians, components and features.
ARITHMETIC = ("float32", "float32"), ("float32", "float64"), ("float64", "float64")
MIXTURES = [
    *(("full", *types, 3, d) for types in ARITHMETIC for d in (7, 32, 37)),
    *(("diagonal", *types, k, 8) for types in ARITHMETIC for k in (3, 40)),
    ("diagonal", "float32", "float64", 1, 8),
    *(("missing", "float32", "float64", k, 8) for k in (3, 40)),
]
# Type of the targets, criterion, and where missing values go.
CUTS = [
    *product(["int32"], ["squares", "entropy"], ["right", "left"]),
    *product(["float64"], ["squares"], ["right", "left"]),
    ("int32", "entropy", "nowhere"),
]
FORMS = [
    (similarity.Form("rbf"), "float32", 8),
    (similarity.Form("rbf"), "float64", 7),
    (similarity.Form("rbf", route="wide products"), "float32", 8),
    (similarity.Form("poly", 3), "float32", 7),
    (similarity.Form("sigmoid"), "float64", 8),
]
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}  # sm_80's tiles also serve smaller cards
MOST_SPILLED = 32  # bytes a thread: the odd address, never a tile

on_each_card = pytest.mark.parametrize("card", [A100, H100], ids=lambda c: f"sm_{c.capability}")


class Launching(StandIn):
    def launch(self, program, count, *arguments, **settings):
        CupyBackend.launch(self, program, count, *leafwise(on_device, arguments), **settings)


class Zeroed(Launching):
    """For outputs that the host reads, since the mock writes none."""

    def output(self, shape, dtype):
        return np.zeros(shape, dtype)


def guess_finely(*arguments):
    from tenalgos_cupy.shortlist import _guess_finely

    return _guess_finely(*arguments)


def launched(cupy, card, call, values, scale="plain", p=2):
    ops = stand_in(card, kind=Launching)
    block = as_block(values)._replace(scale=np.ones(9) if scale == "scaled" else None)
    CALLS[call](ops, block, p)
    first, cupy.launches[:] = cupy.launches[0], []
    return first


def text_of(launch, suffix):
    return launch.cubin.with_suffix(suffix).read_text()


def dump_of(launch):
    from triton import knobs

    command = [knobs.nvidia.cuobjdump.path, "-elf", "-res-usage", launch.cubin]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def checked_units(card, launch):
    """Make the checks that every program must pass, and return its tensor-core instructions."""
    ptx, ttir, dump = text_of(launch, ".ptx"), text_of(launch, ".ttir"), dump_of(launch)
    assert f".target sm_{card.capability}" in ptx
    assert f".entry {launch.name}(" in ptx

    assert launch.shared_mem <= launch.shared_allowed <= SHARED_MEMORY[card.capability]
    assert int(re.search(r"STACK:(\d+)", dump)[1]) <= MOST_SPILLED
    assert launch.block == (int(re.search(r"\.reqntid (\d+)", ptx)[1]),)

    table = re.findall(r"Ordinal : (\w+)\s+Offset\s+: \w+\s+Size\s+: (\w+)", dump)
    sizes = [size for _, size in sorted((int(a, 16), int(b, 16)) for a, b in table)]
    assert [8 if isinstance(a, DeviceArray) else a.itemsize for a in launch.arguments] == sizes

    products = re.findall(r"arith\.muli .*: (?:tensor<\S*x)?i32", ttir)
    assert len(products) == (launch.name == "_support_counts"), "An offset may wrap."  # one of bits
    assert not re.search(r"\b(atom|red)\.\S*\.f\d", ptx), "Atomics make sums of floats vary."
    return set(re.findall(r"\b(wgmma\.mma_async|mma\.sync)\S*\.(tf32|f16|f64)\b", ptx))


@on_each_card
@pytest.mark.parametrize(("call", "dtype", "scale", "n_features", "p"), VARIANTS)
def test_variant(cupy, card, call, dtype, scale, n_features, p):
    launch = launched(cupy, card, call, np.ones((9, n_features), dtype), scale, p)
    units, ptx = checked_units(card, launch), text_of(launch, ".ptx")
    # ptxas may fuse any product and sum that do not name their rounding.
    assert not re.search(r"\b(fma\.\w+|mad\.\w+|mul|add|sub)\.f64", ptx)
    assert "ftz" not in ptx

    if call not in PRODUCTS:
        assert not units
    elif dtype == "float64":
        assert units == {("mma.sync", "f64")}
    else:
        assert units == {("wgmma.mma_async" if card is H100 else "mma.sync", "tf32")}
        assert len(re.findall(r"tt\.dot .*inputPrecision = tf32 ", text_of(launch, ".ttir"))) == 3


@on_each_card
@pytest.mark.parametrize(
    ("dtype", "d", "k", "size"),
    [("float32", 128, 100, 256), ("float64", 9, 3, 4), ("float32", 200, 100, 32)],
)
def test_rough_variant(cupy, card, dtype, d, k, size):
    from tenalgos_cupy import halves, rough

    ops, block = stand_in(card, kind=Zeroed), as_block(np.ones((k, d), dtype))
    kept = halves.kept_halves(ops, block)
    rough.rough_centers(ops, block, *kept, block)
    rough.rough_floors(ops, block, *kept, block.values, size)
    product = {("wgmma.mma_async" if card is H100 else "mma.sync", "f16")}
    found = [checked_units(card, launch) for launch in cupy.launches]
    assert found == [set(), set(), product, set(), product]


@on_each_card
@pytest.mark.parametrize(("dtype", "n_columns"), [*product(TYPES, [9, 10_000])])
def test_selection_and_range_variant(cupy, card, dtype, n_columns):
    ops, values = stand_in(card, kind=Zeroed), np.ones((2, n_columns), dtype)
    smallest(ops, values, k=3)
    largest_magnitude(ops, values)
    assert [checked_units(card, launch) for launch in cupy.launches] == [set()] * 2


@on_each_card
@pytest.mark.parametrize(("shape", "dtype", "arithmetic", "k", "d"), MIXTURES)
def test_mixture_variant(cupy, card, shape, dtype, arithmetic, k, d):
    means = np.ones((k, d), arithmetic)
    factors = np.ones((k, d, d), arithmetic) if shape == "full" else means
    model = gaussian.Gaussians(means, factors, means[:, 0], means if shape == "missing" else None)
    block = as_block(np.ones((9, d), dtype))
    gaussian.em_statistics(stand_in(card, kind=Launching), block, None, model, means)
    scores, ending, moments = (checked_units(card, launch) for launch in cupy.launches)
    assert not ending
    if shape != "full":
        assert not scores | moments
    elif arithmetic == "float64":
        assert scores == moments == {("mma.sync", "f64")}
    else:
        assert scores == {("wgmma.mma_async" if card is H100 else "mma.sync", "tf32")}
        assert moments == {("mma.sync", "tf32")}  # wgmma needs 64 rows of output
        ttir = "".join(text_of(launch, ".ttir") for launch in cupy.launches)
        assert ttir.count("tt.dot ") == ttir.count("inputPrecision = tf32x3") > 0


@on_each_card
@pytest.mark.parametrize(("dtype", "k", "d"), [*product(TYPES, [3], [7, 8]), ("float32", 40, 8)])
def test_naive_bayes_variant(cupy, card, dtype, k, d):
    ops, block = stand_in(card, kind=Launching), as_block(np.ones((9, d), dtype))
    linear = classes.Linear(np.ones((d, k)), np.ones(k))
    classes.linear_scores(ops, block, linear, report="joint", dtype=ops.wide)
    classes.sparse_scores(ops, Entries(np.ones(9, dtype), ZEROS, np.arange(10)), linear)
    classes.class_moments(ops, block, None, ZEROS, np.ones((k, d)))
    classes.class_sums(ops, block, None, ZEROS, k=k)
    dense, *others = (checked_units(card, launch) for launch in cupy.launches)
    assert (dense, others) == ({("mma.sync", "f64")}, [set()] * 5)


@on_each_card
@pytest.mark.parametrize("report", ["best", "total", "posterior", "log_posterior"])
def test_report_variant(cupy, card, report):
    summarize(stand_in(card, kind=Launching), np.ones((9, 3)), report=report, dtype=np.float64)
    assert not checked_units(card, cupy.launches.pop())


@on_each_card
@pytest.mark.parametrize(("dtype", "start"), [*product(TYPES, ["root", "cases"])])
def test_descent_variant(cupy, card, dtype, start):
    ops, cases = stand_in(card, kind=Launching), Cases(ZEROS, None, ZEROS, 9)
    tests = Splits.leaves(1).tests(ops, ZEROS[:1], 1)
    descend(ops, as_block(np.ones((9, 3), dtype)), tests, None if start == "root" else cases)
    assert not checked_units(card, cupy.launches.pop())


@on_each_card
@pytest.mark.parametrize(("dtype", "criterion", "missing"), CUTS)
def test_cuts_variant(cupy, card, dtype, criterion, missing):
    level = Cases(ZEROS, None, ZEROS, 9), Lists(ZEROS[None], ZEROS[None]), np.ones((1, 9), dtype)
    nodes = Nodes(np.int32([0, 9]), np.ones(1), np.ones((1, 1)), np.ones(1))
    ops, wanted = stand_in(card, kind=Launching), np.ones((1, 1), bool)
    best_cuts(ops, *level, nodes, Limits(), wanted, criterion=criterion, missing=missing)
    assert [checked_units(card, launch) for launch in cupy.launches] == [set()] * 3


@on_each_card
def test_partition_variant(cupy, card):
    plan = Plan(ZEROS[:2], np.int32([1, 1]), 1, np.ones(1), np.int32([0, 9]), 9)
    level = Cases(ZEROS, None, ZEROS, 9), Lists(ZEROS[None], ZEROS[None])
    partition(stand_in(card, kind=Zeroed), *level, ZEROS + 1, plan, size=9, reuse=False)
    assert [checked_units(card, launch) for launch in cupy.launches] == [set()] * 4


@on_each_card
@pytest.mark.parametrize(("form", "dtype", "d"), FORMS)
def test_similarity_variant(cupy, card, form, dtype, d):
    ops, X = stand_in(card, kind=Zeroed), np.ones((9, d), dtype)
    rows, shape = ZEROS[None], similarity.Shape(1.0, 0.0, X[0])
    similarity.kernel_matrices(ops, X, rows, rows, shape, form=form)
    similarity.kernel_sums(ops, X, rows, rows, np.ones((1, 9)), shape, form=form)
    narrow = dtype == "float32" and form.route == "products"
    for launch in cupy.launches:
        assert [kind for _, kind in checked_units(card, launch)] == ["tf32" if narrow else "f64"]
    assert len(cupy.launches) == 2


@on_each_card
@pytest.mark.parametrize(("dtype", "size"), [("float32", 1024), ("float64", 16)])
def test_smo_variant(cupy, card, dtype, size):
    ops, duals = stand_in(card, kind=Launching), smo.Duals(*np.ones((4, 1, size)))
    smo.optimize_pairs(ops, np.ones((1, size, size), dtype), duals, 0.0, np.ones(1), ZEROS[:1])
    assert not checked_units(card, cupy.launches.pop())


@on_each_card
def test_mining_variant(cupy, card):
    ops, entries = stand_in(card, kind=Zeroed), Entries(None, ZEROS, np.arange(10))
    itemsets.support_counts(ops, np.ones((1, 16), np.uint32), ZEROS.reshape(3, 3))
    itemsets.pair_counts(ops, entries._replace(data=ZEROS), 0, n_rows=1, width=2)
    classes.sparse_scores(ops, entries, classes.Linear(np.ones((9, 1)), np.ones(1)))
    assert [checked_units(card, launch) for launch in cupy.launches] == [set()] * 3
    assert "popc.b32" in text_of(cupy.launches[0], ".ptx")


def test_only_aligned_rows_get_vector_loads(cupy):
    flat = np.ones(100, np.float32)
    rows = {"aligned": flat[:72], "odd width": flat[:63], "shifted": flat[1:73]}
    for name, values in rows.items():
        launch = launched(cupy, H100, "guess_centers", values.reshape(9, -1))
        assert ("cp.async.cg" in text_of(launch, ".ptx")) == (name == "aligned")


def test_a_variant_is_loaded_once_for_each_card(cupy):
    for card, n_features in product([H100, H100._replace(number=1)], [3, 5]):
        launched(cupy, card, "pair_keys", np.ones((9, n_features)))
    assert len(cupy.loads) == 2


def test_the_launch_has_its_grid_and_arguments_in_order(cupy):
    left, right = np.ones((130, 3)), np.ones((70, 3))
    keys = all_keys(stand_in(kind=Launching), left, right, p=2)
    (launch,) = cupy.launches
    assert launch.grid == (6,)
    assert [a.data.ptr for a in launch.arguments[:3]] == [
        a.ctypes.data for a in (keys, left, right)
    ]
    assert launch.arguments[3:] == (130, 70, 3, 0, 0)


@pytest.mark.parametrize(
    ("left", "n_rows", "error"),
    [(np.ones((4, 4)).T, 4, ValueError), (np.ones((4, 4)), 2**31, OverflowError)],
)
def test_arguments_that_a_program_would_misread_are_refused(cupy, left, n_rows, error):
    from tenalgos_cupy import keys, tiles

    ops, square = stand_in(kind=Launching), np.ones((4, 4))
    with pytest.raises(error):
        ops.launch(keys._all_keys, 1, square, left, square, n_rows, 4, 4, P=2.0, **tiles.ALL_PAIRS)
    assert not cupy.launches
