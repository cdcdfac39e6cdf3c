"""Sample weights, in memory or beside the partitions of the rows."""

import math
from typing import Any

import numpy as np

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_numbers, refuse_non_finite
from tenalgos.core.cluster.partitions import Partitions, beside, from_parts, length_of, map_parts
from tenalgos.core.transfer import to_host


def as_sample_weight(weights: Any, rows: Any) -> Any:
    """A checked weight for each of the rows, or None if all count equally."""
    if weights is None:
        return None
    if isinstance(rows, Partitions):
        checked = beside(rows, weights, "sample_weight").map(lambda w: _checked(w, len(w)))
    else:
        checked = _checked(weights, length_of(rows))
    if not any(from_parts(np.any, checked)):
        raise ValueError("Sample weights are all zero; give at least one row a positive weight.")
    return checked


def in_units(weights: Any) -> tuple[Any, float]:
    """Weights over a power of two near the largest, so that no sum overflows; and that power."""
    if weights is None:
        return None, 1.0
    unit = math.ldexp(0.5, math.frexp(max(from_parts(np.max, weights)))[1])
    return map_parts(lambda part: part / np.float64(unit), weights), unit


def class_weights(codes: Any, weights: Any, n_classes: int) -> HostArray:
    """(n_classes,) the weight of the rows that have each code."""
    each = from_parts(lambda part, own: np.bincount(to_host(part), own, n_classes), codes, weights)
    return np.sum(each, axis=0)


def _checked(weights: Any, n_rows: int) -> HostArray:
    host = to_host(as_numbers(weights, "sample_weight"))
    if host.ndim == 0:
        host = np.full(n_rows, host)
    if host.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {host.shape}; give one weight per row, {n_rows}."
        )
    refuse_non_finite(host, "sample_weight")
    if host.min() < 0:
        raise ValueError(f"sample_weight is negative at row {host.argmin()}; use 0 or more.")
    return host
