"""Amounts passed along edges into one table of sums, which XLA updates in place."""

import math

import jax
import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, step
from tenalgos.core.block import Block
from tenalgos.kernels.edges import Edges


@step
def spread(ops: Backend, block: Block, amounts: Array) -> Array:
    (n_edges,), by_node = block.values.shape, amounts.T
    at_once = math.gcd(n_edges, ops.tile_rows(16 * len(amounts)))  # padding makes this large

    def add_tile(sums: Array, tile: tuple[Edges, Array]) -> tuple[Array, None]:
        (sources, targets, weights), first = tile
        weights = first + ops.arange(at_once) < block.length if weights is None else weights
        return sums.at[targets].add(by_node[sources] * weights[:, None]), None

    tiles = jax.tree.map(lambda column: column.reshape(-1, at_once), block.values)
    firsts = jnp.arange(0, n_edges, at_once)
    return jax.lax.scan(add_tile, jnp.zeros_like(by_node), (tiles, firsts))[0].T


@step
def out_weights(ops: Backend, block: Block, *, n_nodes: int) -> Array:
    sources, _, weights = block.values
    loops = block._replace(values=Edges(sources, sources, weights))
    return spread(ops, loops, jnp.ones((1, n_nodes), ops.wide))[0]
