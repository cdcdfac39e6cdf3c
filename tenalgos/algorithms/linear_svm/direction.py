"""The Newton direction: the solution p of (I + Gram) p = -gradient, for k problems at once."""

import math

from tenalgos.core.backend import Array, Backend, HostArray, Kernel, step
from tenalgos.core.block import Block
from tenalgos.core.memory import within_limit
from tenalgos.core.source import PerBlock, RowSource
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.transfer import move
from tenalgos.kernels.conjugate import Conjugate, conjugate_step
from tenalgos.kernels.gaussian import precision_factors
from tenalgos.kernels.margins import gram_diagonal, gram_matrix, gram_product
from tenalgos.kernels.primitives import dots

_MOST_PRODUCTS = 500  # for one direction; a rough one still leads downhill
_RESIDUAL = 0.1  # of the gradient's length: the quadratic model deserves no more
_DIAGONAL_SHARE = 0.01  # scaling by the whole diagonal does harm on text
_MATRIX_BYTES = 2**27  # of the k Gram matrices; factoring takes a few copies
WIDEST_FACTORED_SPARSE = 512  # features; the portable kernel makes a block of such rows dense


class Directions:
    """Conjugate gradients, until they once cost more than factoring would; from then on, that.

    So well-conditioned and wide data see only products with vectors, and a table whose columns
    differ wildly in scale needs no more steps than any other.
    """

    def __init__(self, rows: RowSource, n_cells: int, k: int, constant: float) -> None:
        self._rows, self._constant, d = rows, constant, rows.n_features
        self._may_factor = 8 * k * d * d <= within_limit(_MATRIX_BYTES, share=0.1) and (
            d <= WIDEST_FACTORED_SPARSE or not isinstance(rows, SparseRows)
        )
        self._patience = _MOST_PRODUCTS
        if self._may_factor:  # an exact direction is worth two rough ones
            self._patience = min(int(_price(rows, n_cells, k) / 2), _MOST_PRODUCTS)
        self._factors = self._patience < 2
        self._ridge = 8 * math.sqrt(d) * float(rows.ops.xp.finfo(rows.ops.wide).eps)
        self._diagonal: Array = None
        self._n_found = 0

    def find(self, bends: PerBlock, gradient: Array, enough: HostArray) -> Array:
        """`enough` is the (k,) squared length of a residual that is as good as none."""
        self._n_found += 1
        if not self._factors:
            direction, is_solved = self._by_products(bends, gradient, enough)
            if is_solved or not self._may_factor:
                return direction
            self._factors = True
        return self._by_factors(bends, gradient)

    def _by_products(
        self, bends: PerBlock, gradient: Array, enough: HostArray
    ) -> tuple[Array, bool]:
        rows, ops, constant = self._rows, self._rows.ops, self._constant

        def product(ops: Backend, block: Block, bends: Array) -> Array:
            return gram_product(ops, block, bends, state.search, constant)

        if self._n_found.bit_count() == 1:  # it changes less and less
            self._diagonal = self._summed(gram_diagonal, bends)
        state, scales, limits = _begin(ops, gradient, self._diagonal, move(ops, enough, ops.wide))
        for _ in range(self._patience):
            bent = rows.reduce(product, bends)
            state, is_solved = conjugate_step(ops, state, bent, scales, limits)
            if is_solved:
                return state.solution, True
        return state.solution, False

    def _by_factors(self, bends: PerBlock, gradient: Array) -> Array:
        ops, gram = self._rows.ops, self._summed(gram_matrix, bends)
        while True:
            factors = precision_factors(ops, _hessian(ops, gram, self._ridge))
            direction, is_finite = _solve(ops, factors, gradient)
            if is_finite or self._ridge > 1:
                return direction
            self._ridge *= 100

    def _summed(self, kernel: Kernel, bends: PerBlock) -> Array:
        d = self._rows.n_features
        return self._rows.reduce(lambda *given: kernel(*given, self._constant, d=d), bends)


def _price(rows: RowSource, n_cells: int, k: int) -> float:
    """Roughly how many products take as long as making and factoring the matrices does.

    The terms are nanoseconds on one core, when a third or so of the rows bend.
    """
    d = rows.n_features
    if isinstance(rows, SparseRows):
        product, matrix = 0.5 * n_cells, 0.12 * n_cells**2 / rows.n_rows
    else:
        product, matrix = 0.06 * n_cells, 0.006 * n_cells * d
    return (matrix + 15 * d**2 + 0.012 * d**3) / (product + 50_000 / k)


@step
def _begin(
    ops: Backend, gradient: Array, diagonal: Array, enough: Array
) -> tuple[Conjugate, Array, Array]:
    xp, scales = ops.xp, 1 / (1 + _DIAGONAL_SHARE * diagonal)
    search = -scales * gradient
    state = Conjugate(xp.zeros_like(gradient), -gradient, search, -dots(ops, search, gradient))
    return state, scales, xp.maximum(_RESIDUAL**2 * dots(ops, gradient, gradient), enough)


@step
def _hessian(ops: Backend, gram: Array, ridge: float) -> Array:
    """The diagonal also grows by a share of itself, in case rounding loses the 1 beside it."""
    return gram + ops.identity(gram.shape[1]) * (1 + ridge * gram)


@step
def _solve(ops: Backend, factors: Array, gradient: Array) -> tuple[Array, Array]:
    direction = -dots(ops, factors, dots(ops, factors.mT, gradient[:, None, :])[:, None, :])
    return direction, ops.xp.all(ops.xp.isfinite(direction))
