"""Tile shapes and launch settings. They fit the registers and shared memory; none is tuned."""

from typing import Any

from tenalgos.core.backend import power_above
from tenalgos_cupy.card import Card

type Tile = dict[str, Any]

PAIRS: Tile = {"ROWS": 256, "warps": 8, "vector_loads": True}
ALL_PAIRS: Tile = {"ROWS": 64, "PROBES": 64, "warps": 8}
GAINS: Tile = {"ROWS": 256, "PROBES": 8, "warps": 8}
RANGES: Tile = {"RUN": 8192, "warps": 8, "vector_loads": True}
REPORTS: Tile = {"ROWS": 128, "PROBES": 8, "warps": 8}
SUPPORTS: Tile = {"ROWS": 16, "WORDS": 128, "warps": 4, "vector_loads": True}
SUPPORT_RUN = 1024  # words of every row, which the cache should hold together
PAIR_COUNTS: Tile = {"ROWS": 256, "warps": 8}
DESCENT: Tile = {"ROWS": 128, "warps": 4}
CUTS: Tile = {"ROWS": 64, "FEATURES": 8, "warps": 16}
PARTITION: Tile = {"ROWS": 1024, "warps": 8}
ENOUGH_PROGRAMS = 1024  # to fill a card
TALLEST = 256  # every tile of halves divides this many rows

_FEW_CLASSES = 32  # up to this, a narrow tile wastes less on repeats

# By compute capability and bytes per number. Those for sm_80 also serve every card that is not
# listed, so they keep within the 99 KiB of shared memory of the smallest.
_PRODUCTS: dict[tuple[int, int], Tile] = {
    (80, 4): {"ROWS": 128, "PROBES": 64, "FEATURES": 16, "warps": 8, "stages": 3},
    (80, 8): {"ROWS": 64, "PROBES": 64, "FEATURES": 16, "warps": 8, "stages": 2},
    (90, 4): {"ROWS": 128, "PROBES": 64, "FEATURES": 16, "warps": 8, "stages": 4},
    (90, 8): {"ROWS": 64, "PROBES": 64, "FEATURES": 16, "warps": 8, "stages": 3},
}


def product_tile(capability: int, itemsize: int) -> Tile:
    return _PRODUCTS.get((capability, itemsize), _PRODUCTS[80, itemsize]) | {"vector_loads": True}


def _half_features(n_features: int) -> Tile:
    """The padded width of halves, and how much of it one product takes."""
    if n_features > 128:
        return {"WIDTH": n_features + -n_features % 64, "FEATURES": 64}
    width = max(power_above(n_features), 16)
    return {"WIDTH": width, "FEATURES": width}


def halving_tile(n_features: int) -> Tile:
    tile = _half_features(n_features)
    return tile | {"ROWS": 2048 // tile["FEATURES"], "warps": 4, "vector_loads": True}


def rough_centers_tile(card: Card, n_features: int, k: int) -> Tile:
    tile = {"HELD": 128, "STREAMED": 32 if k <= 32 else 64, "warps": 4, "stages": 3}
    return tile | _half_features(n_features) | {"vector_loads": True}


def rough_floors_tile(card: Card, n_features: int, n_queries: int) -> Tile:
    tile = {"HELD": 64 if n_queries <= 64 else 128, "STREAMED": 64, "warps": 4, "stages": 3}
    return tile | _half_features(n_features) | {"vector_loads": True}


def totals_tile(n_features: int) -> Tile:
    features = min(max(power_above(n_features), 4), 128)
    return {"ROWS": 1024 // features, "FEATURES": features, "warps": 4, "vector_loads": True}


def chunk_sums_tile(width: int) -> Tile:
    features = 4 if width <= 8 else 32
    return {"ROWS": 2048 // features, "FEATURES": features, "warps": 8}


def pairs_tile(size: int) -> Tile:
    return {"SIZE": size, "warps": max(size // 128, 1)}


def similarity_tile(itemsize: int) -> Tile:
    tile = {"ROWS": 512 // itemsize, "PROBES": 64, "FEATURES": 16}
    return tile | {"warps": 8, "stages": 2, "vector_loads": True}


def selection_tile(n_columns: int) -> Tile:
    if n_columns > 2**13:
        return {"ROWS": 1, "LANES": 1024, "DEPTH": 128, "warps": 4}
    return {"ROWS": 8, "LANES": 128, "DEPTH": 32, "warps": 8}


def linear_tile(capability: int, k: int) -> Tile:
    return product_tile(capability, 8) | ({"ROWS": 128, "PROBES": 16} if k <= _FEW_CLASSES else {})


def sparse_tile(k: int) -> Tile:
    probes = 1 if k == 1 else 16
    return {"ROWS": 128 if k == 1 else 16, "ENTRIES": 8, "PROBES": probes, "warps": 8}


def diagonal_tile(k: int) -> Tile:
    rows, probes = (128, 8) if k <= _FEW_CLASSES else (64, 64)
    return {"ROWS": rows, "PROBES": probes, "warps": 8}


def diagonal_moments_tile(itemsize: int, k: int) -> Tile:
    if k == 1:
        return {"ROWS": 32, "PROBES": 1, "FEATURES": 32, "warps": 4, "vector_loads": True}
    return {"ROWS": 16, "PROBES": 64 // itemsize, "FEATURES": 32, "warps": 64 // itemsize}


def whitening_tile(itemsize: int, n_features: int) -> Tile:
    return {"ROWS": 512 // itemsize, "warps": 8, "stages": 2} | _matrix_tile(n_features)


def full_moments_tile(itemsize: int, n_features: int) -> Tile:
    warps = 2 if itemsize == 4 else 4  # more would repeat each other's products; fewer would spill
    return {"ROWS": 32, "warps": warps} | _matrix_tile(n_features)


def _matrix_tile(n_features: int) -> Tile:
    """The side of the squares into which a d x d matrix is cut, and whether one is enough."""
    side = 16 if n_features <= 16 else 32
    return {"FEATURES": side, "ONE_TILE": n_features <= side, "vector_loads": True}
