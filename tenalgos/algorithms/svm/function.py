"""The kernel function of a fit, and the precision in which it has to be computed."""

from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, DType, HostArray
from tenalgos.core.transfer import move
from tenalgos.kernels.similarity import Form, Shape

KINDS = "linear", "poly", "rbf", "sigmoid", "precomputed"
CENTRED = "linear", "rbf"  # a shift of the rows changes at most the bias, and can spare digits
_NARROW_RANGE = 1e30  # float32 holds numbers up to this, and their inverses, with room for sums
_NARROW_ROUNDING = 2.0**-24
# Products lose about gamma |x - origin|² ulps of an RBF value.
_MOST_LOST_ULPS, _MOST_LOST_WIDE_ULPS = 32, 2**22


class Request(NamedTuple):
    """The checked parameters that concern the kernel function."""

    kind: str
    degree: int
    gamma: float | None  # None to follow the variance
    coef0: float
    cache_bytes: int
    allowed_error: float  # of a kernel value, so that the errors in a residual stay under `tol`

    def function(
        self, variance: float, n_features: int, origin: HostArray, reach: float
    ) -> "Function":
        automatic = 1 / (n_features * variance) if variance > 0 else 1.0
        gamma = float(automatic if self.gamma is None else self.gamma)
        degree = self.degree if self.kind == "poly" else 0
        return Function(self.kind, degree, gamma, self.coef0, origin, reach, self.allowed_error)


class Function(NamedTuple):
    kind: str
    degree: int
    gamma: float
    coef0: float
    origin: HostArray  # (d,) amid the rows for a dense RBF or linear kernel, else zeros or empty
    reach: float  # the largest squared distance of a row from the origin
    allowed_error: float = np.inf

    @property
    def largest(self) -> float:
        """A bound on the size of its values."""
        if self.kind == "poly":
            return float(np.float64(self.gamma * self.reach + abs(self.coef0)) ** self.degree)
        return self.reach if self.kind in ("linear", "precomputed") else 1.0

    def suits_float32(self) -> bool:
        sizes = self.gamma, self.reach, self.largest
        in_range = all(size == 0 or 1 / _NARROW_RANGE < size < _NARROW_RANGE for size in sizes)
        return in_range and _NARROW_ROUNDING * self.largest <= self.allowed_error

    def on(self, ops: Backend, dtype: DType) -> tuple[Shape, Form]:
        """As the kernels take it, for rows of `dtype`."""
        form, lost = Form(self.kind, self.degree), self.gamma * self.reach
        spare = self.allowed_error / (float(ops.xp.finfo(dtype).eps) / 2)
        if self.kind == "rbf" and lost > min(spare, _MOST_LOST_ULPS):
            has_digits = lost <= _MOST_LOST_WIDE_ULPS and ops.xp.finfo(ops.wide).bits == 64
            form = form._replace(route="wide products" if has_digits else "differences")
        return Shape(self.gamma, self.coef0, move(ops, self.origin, dtype)), form
