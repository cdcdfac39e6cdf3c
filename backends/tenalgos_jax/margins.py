"""A linear SVM's passes over dense rows on the CPU, in tiles that stay in the cache.

Each pass has two products. The portable kernels read and widen the whole block for each.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, Kernel, step
from tenalgos.core.block import Block, Entries
from tenalgos.kernels import margins
from tenalgos.kernels.clusters import row_weights
from tenalgos.kernels.margins import Examples, Hinge, Margins
from tenalgos.kernels.nearest import as_block

_TILES_PER_TILE = 16  # of these, in one of the usual size
_ROWS_PER_PROBLEM = 16  # with fewer in a tile, its (k, d) sums cost more than a second read


def hinge_margins(
    ops: Backend, block: Block, examples: Examples, hinge: Hinge, model: Array, constant: float
) -> Any:
    if not _suits(ops, block, model):
        return NotImplemented
    # A tile has to be read anyway, and known slacks would mean another program.
    return _margins(ops, block, examples._replace(slacks=None), hinge, model, constant)


def gram_product(ops: Backend, block: Block, bends: Array, vectors: Array, constant: float) -> Any:
    if not _suits(ops, block, vectors):
        return NotImplemented
    return _product(ops, block.values, bends, vectors, constant)


def gram_outline(ops: Backend, block: Block, bends: Array, constant: float, *, d: int) -> Any:
    if not _suits(ops, block, bends):
        return NotImplemented
    return _outline(ops, block.values, bends, constant)


def _rows_per_tile(ops: Backend, values: Array) -> int:
    return ops.tile_rows(_TILES_PER_TILE * 8 * values.shape[1])


def _suits(ops: Backend, block: Block, model: Array) -> bool:
    if ops.prefers_few_calls or isinstance(block.values, Entries):
        return False
    fewest: int = _ROWS_PER_PROBLEM * model.shape[0]
    return fewest <= _rows_per_tile(ops, block.values) < int(block.values.shape[0])


@step
def _margins(
    ops: Backend, block: Block, examples: Examples, hinge: Hinge, model: Array, constant: float
) -> Margins:
    def of_tile(values: Array, labels: Array, weights: Array, anchors: Array | None) -> Any:
        some = Examples(labels, weights, None if anchors is None else anchors.T)
        found = margins.hinge_margins(ops, as_block(values), some, hinge, model, constant)
        return found.slacks.T, found.bends.T, jax.tree.map(lambda total: total[None], found.totals)

    anchors = None if examples.anchors is None else examples.anchors.T
    arrays = block.values, examples.labels, row_weights(ops, block, examples.weights), anchors
    slacks, bends, totals = ops.map_tiles(of_tile, _rows_per_tile(ops, block.values), *arrays)
    return Margins(slacks.T, bends.T, jax.tree.map(lambda each: jnp.sum(each, axis=0), totals))


@step
def _product(ops: Backend, values: Array, bends: Array, vectors: Array, constant: float) -> Array:
    return _in_tiles(ops, values, bends, margins.gram_product, vectors, constant)


@step
def _outline(ops: Backend, values: Array, bends: Array, constant: float) -> Array:
    return _in_tiles(ops, values, bends, partial(margins.gram_outline, d=values.shape[1]), constant)


def _in_tiles(ops: Backend, values: Array, bends: Array, kernel: Kernel, *rest: Any) -> Array:
    def of_tile(values: Array, bends: Array) -> Array:
        return kernel(ops, as_block(values), bends.T, *rest)

    return ops.sum_tiles(of_tile, _rows_per_tile(ops, values), values, bends.T)
