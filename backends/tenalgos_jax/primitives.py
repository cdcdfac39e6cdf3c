"""JAX's own forms of the primitives, and the table of all that it does its own way."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tenalgos.core import block, survey
from tenalgos.core.backend import Array, Backend, Kernel, step
from tenalgos.kernels import (
    cases,
    distance,
    edges,
    gaussian,
    itemsets,
    nearest,
    pairwise,
    primitives,
    revise,
    segments,
    shortlist,
)
from tenalgos.kernels import margins as portable_margins
from tenalgos_jax import diagonal, differences, margins, neighbors, partition, radius, sorting
from tenalgos_jax.edges import out_weights, spread

_FEWEST_LOOPED_COLUMNS = 4
_FEWEST_LOOPED_FEATURES = 64  # with fewer, a turn of the loop costs more than it saves


@step
def scatter_add(ops: Backend, bins: Array, values: Array, *, n_bins: int) -> Array:
    return jax.ops.segment_sum(values.astype(ops.wide), bins, n_bins)


def sum_terms(
    ops: Backend, terms_of: Kernel, rows: int, bins: Array, *arrays: Array, n_bins: int
) -> Any:
    """On the CPU, a loop over the rows spares storing the terms for a scatter."""
    if ops.has_own_memory or len(bins) == 0 or arrays[0].shape[1] < _FEWEST_LOOPED_FEATURES:
        return NotImplemented

    def terms_at(row: Any) -> Any:
        return terms_of(*jax.tree.map(lambda array: array[row][None], (bins, *arrays)))

    def with_row(row: Array, sums: Any) -> Any:
        def added(table: Array, terms: Array) -> Array:
            return table.at[bins[row]].add(terms[0], mode="promise_in_bounds")

        return jax.tree.map(added, sums, terms_at(row))

    zeros = jax.tree.map(lambda terms: jnp.zeros((n_bins, terms.shape[1]), ops.wide), terms_at(0))
    return jax.lax.fori_loop(0, len(bins), with_row, zeros)


def wide_product(ops: Backend, left: Array, right: Array) -> Any:
    """float64 needs no request for precision, which makes a CPU's product with a vector scalar."""
    if ops.wide != jnp.float64:
        return NotImplemented
    return jnp.matmul(left.astype(ops.wide), right.astype(ops.wide), precision="default")


def entry_sums(ops: Backend, term: Kernel, entries: block.Entries, table: Array) -> Any:
    """On the CPU, a loop over the entries adds whole rows of the table."""
    if ops.has_own_memory or table.shape[1] < _FEWEST_LOOPED_COLUMNS:
        return NotImplemented
    rows, data = row_of_each(ops, entries), entries.data.astype(ops.wide)

    def with_entry(entry: Array, sums: Array) -> Array:
        terms = term(data[entry], table[entries.columns[entry]])
        return jax.lax.dynamic_update_index_in_dim(sums, sums[rows[entry]] + terms, rows[entry], 0)

    zeros = jnp.zeros((*entries.shape, table.shape[1]), ops.wide)
    return jax.lax.fori_loop(0, entries.bounds[-1], with_entry, zeros)


@step
def segment_max(ops: Backend, values: Array, owners: Array, bounds: Array) -> Array:
    return jnp.vectorize(
        lambda row: jax.ops.segment_max(row, owners, len(bounds) - 1), signature="(m)->(n)"
    )(values)


def running_within(ops: Backend, combine: Kernel, values: Array, place_in_segment: Array) -> Any:
    """On the CPU one loop is quicker than doubling, to run and to compile."""
    if ops.has_own_memory:
        return NotImplemented

    def advance(total: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(place[1] > 0, combine(total, place[0]), place[0])
        return total, total

    def of_row(row: Array) -> Array:
        return jax.lax.scan(advance, row[0], (row, place_in_segment))[1]

    return jax.lax.map(of_row, values.reshape(-1, values.shape[-1])).reshape(values.shape)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def put_rows(ops: Backend, array: Array, places: Array, rows: Array) -> Array:
    return array.at[places].set(rows)


def flagged(ops: Backend, flags: Array) -> Any:
    """On the CPU the flags are at hand, and XLA would count them fifty times more slowly."""
    if ops.has_own_memory:
        return NotImplemented
    rows, batch = np.flatnonzero(ops.to_host(flags)), revise.steady_batch(len(flags))
    padded = np.concat([rows, rows[-1:].repeat(-len(rows) % batch)])
    return map(ops.from_host, padded.reshape(-1, batch))


@step
def popcount(ops: Backend, words: Array) -> Array:
    return jax.lax.population_count(words)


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
def largest_magnitude(ops: Backend, values: Array) -> Array:
    lowest, highest, has_missing = cell_range(ops, nearest.as_block(values))
    return jnp.where(has_missing > 0, jnp.inf, jnp.maximum(jnp.abs(lowest), highest))


@step
def row_of_each(ops: Backend, entries: block.Entries) -> Array:
    starts = jnp.zeros(len(entries.data), jnp.int32).at[entries.bounds[1:-1]].add(1, mode="drop")
    return jnp.cumsum(starts, dtype=jnp.int32)


@step
def origin_of(ops: Backend, rows: block.Block) -> Array:
    """By ranks, which XLA counts ten times faster than it sorts."""
    sample = shortlist.sample_of(ops, rows)
    ranks = jax.lax.scan(lambda ranks, row: (ranks + (row < sample), None), 0 * sample, sample)[0]
    return jnp.where(ranks <= len(sample) // 2, sample, -jnp.inf).max(axis=0)


@step
def precision_factors(ops: Backend, covariances: Array) -> Array:
    roots = jnp.linalg.cholesky(covariances).mT  # NaN where it fails
    identities = jnp.broadcast_to(ops.identity(roots.shape[1]), roots.shape)
    return jax.lax.linalg.triangular_solve(roots, identities, left_side=True)


NATIVE: dict[Kernel, Kernel] = {
    primitives.scatter_add: scatter_add,
    primitives.sum_terms: sum_terms,
    primitives.wide_product: wide_product,
    primitives.smallest: sorting.smallest,
    primitives.put_rows: put_rows,
    revise.flagged: flagged,
    distance.all_keys: differences.all_keys,
    pairwise.may_be_within: radius.may_be_within,
    shortlist.origin_of: origin_of,
    block.row_of_each: row_of_each,
    block.largest_magnitude: largest_magnitude,
    nearest.k_nearest: neighbors.k_nearest,
    nearest.nearest_in_groups: neighbors.nearest_in_groups,
    itemsets.popcount: popcount,
    block.ordered_sum: differences.ordered_sum,
    survey.cell_range: cell_range,
    gaussian.precision_factors: precision_factors,
    gaussian.gaussian_scores: diagonal.gaussian_scores,
    gaussian.em_statistics: diagonal.em_statistics,
    edges.spread: spread,
    edges.out_weights: out_weights,
    segments.running_within: running_within,
    segments.entry_sums: entry_sums,
    segments.segment_max: segment_max,
    cases.stable_order: sorting.stable_order,
    cases.partition: partition.partition,
    portable_margins.hinge_margins: margins.hinge_margins,
    portable_margins.gram_outline: margins.gram_outline,
    portable_margins.gram_product: margins.gram_product,
}
