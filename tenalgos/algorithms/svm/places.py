"""Taking some members out of a batch of duals, and putting their results back.

A place is a member's position in the flattened (problems, members) arrays.
"""

from tenalgos.core.backend import Array, Backend, step
from tenalgos.kernels.primitives import put_rows
from tenalgos.kernels.smo import Duals, is_active, slopes


@step
def looked_up(ops: Backend, array: Array, places: Array) -> Array:
    """The cells of the flattened array, in the shape of `places`."""
    xp = ops.xp
    return xp.reshape(xp.take(xp.reshape(array, (-1,)), xp.reshape(places, (-1,))), places.shape)


@step
def members_at(ops: Backend, members: Array, duals: Duals, places: Array) -> tuple[Array, Duals]:
    return looked_up(ops, members, places), Duals(
        *(looked_up(ops, field, places) for field in duals)
    )


def _put(ops: Backend, array: Array, places: Array, values: Array) -> Array:
    flat = (ops.xp.reshape(each, (-1,)) for each in (array, places, values))
    return ops.xp.reshape(put_rows(ops, *flat), array.shape)


@step
def after_sets(ops: Backend, duals: Duals, places: Array, values: Array, sums: Array) -> Duals:
    return Duals(_put(ops, duals.values, places, values), duals.residuals - sums, *duals[2:])


@step
def after_part(ops: Backend, duals: Duals, places: Array, part: Duals) -> Duals:
    values = _put(ops, duals.values, places, part.values)
    return Duals(values, _put(ops, duals.residuals, places, part.residuals), *duals[2:])


@step
def active_places(
    ops: Backend, duals: Duals, problems: Array, epsilon: float, *, width: int
) -> tuple[Array, Array | None]:
    """The places of `width` members of each problem, with all the active ones; and of the rest."""
    xp, whole = ops.xp, duals.values.shape[1]
    starts = problems[:, None] * whole
    if width == whole:
        return starts + ops.arange(whole), None
    active = is_active(ops, *slopes(ops, duals, epsilon))
    order = xp.argsort(ops.cast(~xp.take(active, problems, axis=0), xp.int8), axis=1, stable=True)
    places = starts + ops.cast(order, ops.index)
    return places[:, :width], places[:, width:]


@step
def changes_at(ops: Backend, old: Array, places: Array, new: Array) -> tuple[Array, Array]:
    """The changes of the values at the places, and how many the busiest problem has."""
    changes = new - looked_up(ops, old, places)
    return changes, ops.xp.max(ops.xp.count_nonzero(changes, axis=1))


@step
def nonzero_first(ops: Backend, rows: Array, weights: Array, *, count: int) -> tuple[Array, Array]:
    xp = ops.xp
    order = xp.argsort(ops.cast(weights == 0, xp.int8), axis=1, stable=True)[:, :count]
    return xp.take_along_axis(rows, order, axis=1), xp.take_along_axis(weights, order, axis=1)
