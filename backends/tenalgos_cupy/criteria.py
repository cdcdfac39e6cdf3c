"""The portable formulas for the gain of a split, compiled for float64 tiles."""

from types import FunctionType

import triton.language as tl

from tenalgos.core.backend import Kernel
from tenalgos.kernels import criteria
from tenalgos_cupy.addressing import jit

_LIGHTEST_SIDE = tl.constexpr(criteria.LIGHTEST_SIDE)


def _compiled(formula: Kernel) -> Kernel:
    """Triton reads a global number only if it is marked as a constant, and reads annotations."""
    scope = {
        name: tl.constexpr(value) if isinstance(value, float) else value
        for name, value in formula.__globals__.items()
    }
    return jit(
        FunctionType(formula.__code__, scope | {"Any": tl.tensor}, closure=formula.__closure__)
    )


@jit
def _log(values: tl.tensor) -> tl.tensor:
    return tl.log(values)


@jit
def _at_least(values: tl.tensor, least: tl.constexpr) -> tl.tensor:
    return tl.maximum(values, tl.zeros_like(values) + least)  # a bare number would be float32


_squared_error = _compiled(criteria.squared_error)
_information = _compiled(criteria.information(_log, _at_least))


@jit
def gain_terms(
    excess: tl.tensor, mean: tl.tensor, left: tl.tensor, right: tl.tensor, CRITERION: tl.constexpr
) -> tl.tensor:
    left, right = _at_least(left, _LIGHTEST_SIDE), _at_least(right, _LIGHTEST_SIDE)
    if CRITERION == "squares":
        terms = _squared_error(excess, left, right)
    else:
        terms = _information(excess, mean, left, right)
    return terms
