"""What a split gains, as a sum with one term for each class or target.

The formulas are plain arithmetic, so that fused kernels can compile these very functions. In them,
`left` and `right` are the weights of the two sides, `mean` is the class's share of both (or the
target's mean), and `excess` is how much more of it the left side has than `mean` x `left`.
"""

from collections.abc import Callable
from typing import Any, Literal

from tenalgos.core.backend import Array, Backend

# The Gini index is the squared error of the classes' indicators.
type Criterion = Literal["squares", "entropy"]

LIGHTEST_SIDE = 1e-12  # of a node's weight; a lighter side counts as this, lest rounding dominate
_TINY = 1e-30  # only keeps a logarithm finite where its factor is 0


def tie_margin(ops: Backend) -> float:
    """Scores this close, relatively, are equal, so that rounding never overrides the tie rule."""
    return 1e-9 if ops.xp.finfo(ops.wide).bits == 64 else 1e-4


def squared_error(excess: Any, left: Any, right: Any) -> Any:
    """The fall in the weighted sum of squares."""
    return excess * excess * ((left + right) / (left * right))


def information(log: Callable[..., Any], maximum: Callable[..., Any]) -> Callable[..., Any]:
    """The fall in weight x entropy, in nats, as a function that uses the given operations."""

    def gain(excess: Any, mean: Any, left: Any, right: Any) -> Any:
        on_left, on_right = maximum(mean * left + excess, 0.0), maximum(mean * right - excess, 0.0)
        even = maximum(mean, _TINY)
        gained_left = on_left * log(maximum(on_left / (even * left), _TINY))
        return gained_left + on_right * log(maximum(on_right / (even * right), _TINY))

    return gain


def gain_terms(
    xp: Any, criterion: Criterion, excess: Array, mean: Array, left: Array, right: Array
) -> Array:
    """On arrays, for sides whose weights add up to at most about 1."""
    left, right = xp.maximum(left, LIGHTEST_SIDE), xp.maximum(right, LIGHTEST_SIDE)
    if criterion == "squares":
        return squared_error(excess, left, right)
    return information(xp.log, xp.maximum)(excess, mean, left, right)
