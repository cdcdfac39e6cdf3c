"""Two-way partitions by counting and scattering, where the portable kernel has to sort."""

from typing import Any

import jax.numpy as jnp

from tenalgos.core.backend import Array, Backend, step
from tenalgos.kernels.cases import Cases, Lists, Plan, is_case


def partition(
    ops: Backend, cases: Cases, lists: Lists, slots: Array, plan: Plan, *, size: int, reuse: bool
) -> Any:
    if not _is_two_way(ops, cases, slots, plan):
        return NotImplemented
    return _two_way(ops, cases, lists, slots, plan, size=size)


@step
def _is_two_way(ops: Backend, cases: Cases, slots: Array, plan: Plan) -> Array:
    has_no_value = (slots < plan.n_parents) & (plan.fan[slots] > 0) & is_case(ops, cases)
    return (plan.fan.max() <= 2) & ~has_no_value.any()


@step
def _two_way(
    ops: Backend, cases: Cases, lists: Lists, slots: Array, plan: Plan, *, size: int
) -> tuple[Cases, Lists]:
    real, nodes = is_case(ops, cases), plan.first[slots]
    sides = jnp.where(real & (plan.fan[slots] > 0), nodes - plan.first[cases.nodes], -1)

    def counts(sides: Array) -> tuple[Array, Array]:
        """How many cases of each side there are up to each place."""
        first, second = (jnp.cumsum((sides == side) & real, -1, jnp.int32) for side in (0, 1))
        return first, second

    # A parent's cases fill the same places in every list, so the counts before them agree too.
    starts = jnp.searchsorted(jnp.where(real, cases.nodes, plan.n_parents), cases.nodes)
    before = (jnp.pad(each, (1, 0))[starts] for each in counts(sides))
    shifts = plan.bounds[nodes] - 1 - jnp.where(sides == 0, *before)

    def destinations(listed: Array) -> Array:
        own = sides[listed]
        return jnp.where(
            (own >= 0) & real, shifts[listed] + jnp.where(own == 0, *counts(own)), size
        )

    def moved(values: Array, to: Array) -> Array:
        zeros = jnp.zeros((*values.shape[:-1], size), values.dtype)
        return jnp.put_along_axis(zeros, to, values, -1, inplace=False, mode="drop")

    def of_lists(listed: Array, ranks: Array) -> Lists:
        to = destinations(listed)
        return Lists(moved(numbers[listed], to), moved(ranks, to))

    numbers = destinations(ops.arange(len(slots)))
    weights = None if cases.weights is None else moved(cases.weights, numbers)
    following = Cases(moved(cases.rows, numbers), weights, moved(nodes, numbers), plan.length)
    return following, ops.map_tiles(of_lists, ops.tile_rows(32 * len(slots)), *lists)
