"""The sums of a linear SVM over dense rows, which are EM's moments about zero."""

from typing import Any

from tenalgos.core.backend import Array
from tenalgos.core.block import Block, Entries
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.gaussian import MOST_FEATURES
from tenalgos_cupy.moments import MomentSums


def _moments(ops: CupyBackend, block: Block, factors: Array, d: int, is_full: bool) -> Array:
    """(k, 1 + d + d or d²) sums of the (k, rows) factors, then times cells, then times products."""
    sums = MomentSums(ops, ops.full((factors.shape[0], d), 0, ops.wide), is_full)
    return ops.sum_tiles(sums.of, sums.batch_rows, block.values, factors.T)


def column_sums(
    ops: CupyBackend, block: Block, factors: Array, constant: float, *, d: int, power: int = 1
) -> Any:
    if isinstance(block.values, Entries):
        return NotImplemented
    sums = _moments(ops, block, factors, d, is_full=False)
    cells = sums[:, 1 : 1 + d] if power == 1 else sums[:, 1 + d :]
    return ops.xp.concat([cells, constant**power * sums[:, :1]], axis=1)


def gram_matrix(ops: CupyBackend, block: Block, bends: Array, constant: float, *, d: int) -> Any:
    if isinstance(block.values, Entries) or d > MOST_FEATURES:
        return NotImplemented
    sums = _moments(ops, block, bends, d, is_full=True)
    gram = ops.empty((sums.shape[0], d + 1, d + 1), ops.wide)
    gram[:, :d, :d] = ops.xp.reshape(sums[:, 1 + d :], (-1, d, d))
    gram[:, :d, d] = gram[:, d, :d] = constant * sums[:, 1 : 1 + d]
    gram[:, d, d] = constant**2 * sums[:, 0]
    return gram
