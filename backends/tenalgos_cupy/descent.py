"""Rows going down a tree in one launch. Each lane walks a row until it stops."""

from typing import Any

import triton
import triton.language as tl

from tenalgos.core.block import Block, Entries
from tenalgos.kernels.cases import Cases
from tenalgos.kernels.descent import Tests
from tenalgos_cupy import tiles
from tenalgos_cupy.addressing import jit, span
from tenalgos_cupy.backend import CupyBackend


@jit
def _linked(
    link_bounds: tl.tensor,
    link_keys: tl.tensor,
    link_nodes: tl.tensor,
    stride: tl.tensor,
    node: tl.tensor,
    code: tl.tensor,
    wanted: tl.tensor,
    otherwise: tl.tensor,
) -> tl.tensor:
    """Where each wanted code leads, by binary search. As floats, codes of any size compare."""
    low, high = tl.load(link_bounds + node, wanted, 0), tl.load(link_bounds + node + 1, wanted, 0)
    following = otherwise
    while tl.max(high - low) > 0:
        is_open, middle = low < high, low + ((high - low) >> 1)
        key = tl.load(link_keys + middle, is_open, 0)
        linked = (key - node.to(tl.int64) * stride).to(tl.float64)
        following = tl.load(link_nodes + middle, is_open & (linked == code), following)
        low = tl.where(linked < code, middle + 1, low)
        high = tl.where(linked < code, high, middle)
    return following


@jit
def _descend(
    stops: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    features: tl.tensor,
    thresholds: tl.tensor,
    first: tl.tensor,
    missing: tl.tensor,
    link_bounds: tl.tensor,
    link_keys: tl.tensor,
    link_nodes: tl.tensor,
    stride: tl.tensor,
    n_cases: tl.tensor,
    n_features: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """A lane that has stopped has a negative feature. The others go to later nodes, so all stop."""
    cases, own = span(tl.program_id(0), n_cases, ROWS)
    row, node = cases, tl.zeros((ROWS,), tl.int32)
    if rows is not None:
        row, node = tl.load(rows + cases).to(tl.int64), tl.load(starts + cases)
    feature = tl.load(features + node)
    while tl.max(feature) >= 0:
        is_moving, threshold = feature >= 0, tl.load(thresholds + node)
        value = tl.load(values + row * n_features + feature, is_moving, 0.0).to(tl.float64)
        is_known, is_category = is_moving & (value == value), threshold != threshold
        by_value = tl.load(first + node) + (value > threshold).to(tl.int32)
        following = tl.where(is_known & ~is_category, by_value, tl.load(missing + node))
        following = _linked(
            link_bounds,
            link_keys,
            link_nodes,
            stride,
            node,
            value,
            is_known & is_category,
            following,
        )
        is_moving &= following != node
        node = tl.where(is_moving, following, node)
        feature = tl.load(features + node, is_moving, -1)
    tl.store(stops + cases, node, own)


def descend(ops: CupyBackend, block: Block, tests: Tests, cases: Cases | None) -> Any:
    n_cases = (block.values if cases is None else cases.rows).shape[0]
    if not n_cases or isinstance(block.values, Entries):
        return NotImplemented
    starts = (None, None) if cases is None else map(ops.contiguous, (cases.rows, cases.nodes))
    inputs = ops.contiguous(block.values), *starts, *map(ops.contiguous, tests[:-1])
    stops, tile = ops.output((n_cases,), ops.xp.int32), tiles.DESCENT
    sizes = tests.stride, n_cases, block.values.shape[1]
    ops.launch(_descend, triton.cdiv(n_cases, tile["ROWS"]), stops, *inputs, *sizes, **tile)
    return stops
