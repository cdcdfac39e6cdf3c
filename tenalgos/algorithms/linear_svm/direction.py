"""The Newton direction: the solution p of (I + Gram) p = -gradient, for k problems at once."""

import math
from functools import cached_property

from tenalgos.core.backend import Array, Backend, HostArray, Kernel, step
from tenalgos.core.memory import within_limit
from tenalgos.core.source import PerBlock, RowSource
from tenalgos.core.transfer import move
from tenalgos.kernels.conjugate import Conjugate, Scaling, conjugate_step, preconditioned
from tenalgos.kernels.gaussian import precision_factors
from tenalgos.kernels.margins import gram_matrix, gram_outline, gram_product
from tenalgos.kernels.primitives import dots

_MOST_PRODUCTS = 500  # for one direction; a rough one still leads downhill
_FIRST_PRODUCTS = 7  # that a preconditioner serves, to pay for the pass that makes it
_RESIDUAL = 0.1  # of the gradient's length: the quadratic model deserves no more
# Of the diagonal, to precondition by. More does harm on text, above all if it cannot be centred.
_CENTRED_SHARE, _UNCENTRED_SHARE = 0.25, 0.01
_MATRIX_BYTES = 2**27  # of the k Gram matrices; factoring takes a few copies
WIDEST_FACTORED_SPARSE = 512  # features; the portable kernel makes a block of such rows dense


class Directions:
    """Conjugate gradients, until they once cost more than factoring would; from then on, that.

    So well-conditioned and wide data see only products with vectors, and a table whose columns
    differ wildly in scale needs no more steps than any other.
    """

    def __init__(self, rows: RowSource, n_cells: int, k: int, constant: float) -> None:
        self._rows, self._constant, d = rows, constant, rows.n_features
        self.may_factor = 8 * k * d * d <= within_limit(_MATRIX_BYTES, share=0.1) and (
            d <= WIDEST_FACTORED_SPARSE or not rows.holds_entries
        )
        self._patience = _MOST_PRODUCTS
        if self.may_factor:  # an exact direction is worth two rough ones
            self._patience = min(int(_price(rows, n_cells, k) / 2), _MOST_PRODUCTS)
        self._factors = self._patience < 2
        self._ridge = 8 * math.sqrt(d) * float(rows.ops.xp.finfo(rows.ops.wide).eps)
        self._scaling: Scaling | None = None
        self._n_products = self._rescales_at = 0

    def find(self, margins: PerBlock, gradient: Array, enough: HostArray) -> Array:
        """`enough` is the (k,) squared length of a residual that is as good as none."""
        if not self._factors:
            direction, is_solved = self._by_products(margins, gradient, enough)
            if is_solved or not self.may_factor:
                return direction
            self._factors = True
        return self._by_factors(margins, gradient)

    def _by_products(
        self, margins: PerBlock, gradient: Array, enough: HostArray
    ) -> tuple[Array, bool]:
        ops = self._rows.ops
        if self._scaling is None or self._n_products >= self._rescales_at:
            share = _CENTRED_SHARE if self._constant else _UNCENTRED_SHARE
            self._scaling = _scaling(ops, self._summed(gram_outline, margins), share)
            self._rescales_at = 3 * self._n_products + _FIRST_PRODUCTS  # it changes less and less
        state, limits = _begin(ops, gradient, self._scaling, move(ops, enough, ops.wide))
        for _ in range(self._patience):
            bent = self._product(margins, state.search)
            state, is_solved = conjugate_step(ops, state, bent, self._scaling, limits)
            if is_solved:
                return state.solution, True
        return state.solution, False

    def _by_factors(self, margins: PerBlock, gradient: Array) -> Array:
        ops, gram = self._rows.ops, self._summed(gram_matrix, margins)
        while True:
            factors = precision_factors(ops, _hessian(ops, gram, self._identity, self._ridge))
            direction, is_finite = _solve(ops, factors, gradient)
            if is_finite or self._ridge > 1:
                return direction
            self._ridge *= 100

    @cached_property
    def _identity(self) -> Array:
        return self._rows.ops.identity(self._rows.n_features + 1)

    def _product(self, margins: PerBlock, vectors: Array) -> Array:
        constant, self._n_products = self._constant, self._n_products + 1
        return self._rows.reduce(
            lambda ops, block, found: gram_product(ops, block, found.bends, vectors, constant),
            margins,
        )

    def _summed(self, kernel: Kernel, margins: PerBlock) -> Array:
        constant, d = self._constant, self._rows.n_features
        return self._rows.reduce(
            lambda ops, block, found: kernel(ops, block, found.bends, constant, d=d), margins
        )


def _price(rows: RowSource, n_cells: int, k: int) -> float:
    """Roughly how many products take as long as making and factoring the matrices does.

    The terms are nanoseconds on one core, when a third or so of the rows bend; the last is the
    price of starting a pass.
    """
    d = rows.n_features
    if rows.holds_entries:
        product, matrix = 0.5 * n_cells, 0.12 * n_cells**2 / rows.n_rows
    else:
        product, matrix = 0.06 * n_cells, 0.006 * n_cells * d
    return (matrix + 15 * d**2 + 0.012 * d**3) / (product + (3e7 if rows.is_remote else 5e4) / k)


@step
def _scaling(ops: Backend, outline: Array, share: float) -> Scaling:
    """Eliminating the intercept centres the features, which removes the largest eigenvalue."""
    last_row, diagonal = outline[:, 0, :], outline[:, 1, :]
    shared = ops.xp.concat([last_row[:, :-1], ops.xp.zeros_like(last_row[:, -1:])], axis=1)
    means = shared / (1 + last_row[:, -1:])
    return Scaling(1 / (1 + share * ops.xp.maximum(diagonal - means * shared, 0.0)), means)


@step
def _begin(
    ops: Backend, gradient: Array, scaling: Scaling, enough: Array
) -> tuple[Conjugate, Array]:
    xp, residual = ops.xp, -gradient
    search = preconditioned(ops, scaling, residual)
    state = Conjugate(xp.zeros_like(gradient), residual, search, dots(ops, search, residual))
    return state, xp.maximum(_RESIDUAL**2 * dots(ops, gradient, gradient), enough)


@step
def _hessian(ops: Backend, gram: Array, identity: Array, ridge: float) -> Array:
    """The diagonal also grows by a share of itself, in case rounding loses the 1 beside it."""
    return gram + identity * (1 + ridge * gram)


@step
def _solve(ops: Backend, factors: Array, gradient: Array) -> tuple[Array, Array]:
    direction = -dots(ops, factors, dots(ops, factors.mT, gradient[:, None, :])[:, None, :])
    return direction, ops.xp.all(ops.xp.isfinite(direction))
