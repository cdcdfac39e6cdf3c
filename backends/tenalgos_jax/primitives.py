"""JAX's own forms of the primitives, and the table of all that it does its own way."""

import math
from functools import partial

import jax
import jax.numpy as jnp

from tenalgos.core import block, survey
from tenalgos.core.backend import Array, Backend, Kernel, step
from tenalgos.kernels import cases, edges, gaussian, itemsets, primitives, segments
from tenalgos.kernels import margins as portable_margins
from tenalgos_jax import diagonal, margins, partition, sorting
from tenalgos_jax.edges import out_weights, spread


@step
def scatter_add(ops: Backend, bins: Array, values: Array, *, n_bins: int) -> Array:
    return jax.ops.segment_sum(values.astype(ops.wide), bins, n_bins)


@step
def segment_max(ops: Backend, values: Array, owners: Array, bounds: Array) -> Array:
    return jnp.vectorize(
        lambda row: jax.ops.segment_max(row, owners, len(bounds) - 1), signature="(m)->(n)"
    )(values)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def put_rows(ops: Backend, array: Array, places: Array, rows: Array) -> Array:
    return array.at[places].set(rows)


@step
def popcount(ops: Backend, words: Array) -> Array:
    return jax.lax.population_count(words)


@step
def ordered_sum(ops: Backend, terms: Array) -> Array:
    # XLA would reorder a reduction, and fuse the caller's products into these additions. It does
    # neither across a loop, and it keeps a loop of more than one turn.
    columns = jnp.pad(terms.T, ((0, 1), (0, 0)))
    return jax.lax.scan(lambda total, column: (total + column, None), columns[-1], columns)[0]


@step
def cell_range(ops: Backend, rows: block.Block) -> Array:
    """In one pass over the bits. As unsigned numbers, those of the lowest cell are the highest."""
    cells = block.cells_of(rows)
    cells = cells.reshape(math.gcd(cells.size, 16), -1)  # XLA gives each row to one thread
    missing, size = jnp.isnan(cells), cells.dtype.itemsize
    known = jnp.where(missing, 0, cells)
    terms = known.view(f"u{size}"), known.view(f"i{size}"), missing.astype(f"i{size}")
    zeros = tuple(jnp.zeros((), term.dtype) for term in terms)
    by_row = jax.lax.reduce(terms, zeros, partial(jax.tree.map, jnp.maximum), [1])
    lowest, highest = (bits.max().view(cells.dtype) for bits in by_row[:2])
    return jnp.stack([jnp.where(jnp.signbit(lowest), lowest, 0), highest, by_row[2].any()])


@step
def precision_factors(ops: Backend, covariances: Array) -> Array:
    roots = jnp.linalg.cholesky(covariances).mT  # NaN where it fails
    identities = jnp.broadcast_to(ops.identity(roots.shape[1]), roots.shape)
    return jax.lax.linalg.triangular_solve(roots, identities, left_side=True)


NATIVE: dict[Kernel, Kernel] = {
    primitives.scatter_add: scatter_add,
    primitives.smallest: sorting.smallest,
    primitives.put_rows: put_rows,
    itemsets.popcount: popcount,
    block.ordered_sum: ordered_sum,
    survey.cell_range: cell_range,
    gaussian.precision_factors: precision_factors,
    gaussian.gaussian_scores: diagonal.gaussian_scores,
    gaussian.em_statistics: diagonal.em_statistics,
    edges.spread: spread,
    edges.out_weights: out_weights,
    segments.segment_max: segment_max,
    cases.stable_order: sorting.stable_order,
    cases.partition: partition.partition,
    portable_margins.hinge_margins: margins.hinge_margins,
    portable_margins.gram_outline: margins.gram_outline,
    portable_margins.gram_product: margins.gram_product,
}
