"""The cases that decide whether a backend is trusted, with NumPy float64 as the reference.

The test suite, `tenalgos check` and the GPU backend's first-use gate all run these.
"""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from tenalgos.conformance import (  # noqa: F401
    bayes_cases,
    kernel_cases,
    kmeans_cases,
    knn_cases,
    likelihood_cases,
    linear_svm_cases,
    margin_cases,
    mining_cases,
    mixture_cases,
    smo_cases,
    sparse_cases,
    split_cases,
    svm_cases,
    tree_cases,
)
from tenalgos.conformance.case import CASES, Case
from tenalgos.core.backend import KERNELS, Backend
from tenalgos.core.selection import BackendLike, get_backend

__all__ = ["CASES", "Case", "Outcome", "run", "variants"]


class Outcome(NamedTuple):
    case: str
    error: str | None
    seconds: float


def variants(backend: BackendLike) -> list[Backend]:
    """The backend with its portable kernels, and with its fused ones if it has any."""
    ops = get_backend(backend)
    portable, fused = replace(ops, kernels="portable"), replace(ops, kernels="fused")
    return [portable, fused] if any(map(fused.fused, KERNELS.values())) else [portable]


def run(backend: BackendLike) -> Iterator[Outcome]:
    """Run every case on every variant of the backend."""
    for ops in variants(backend):
        for name, case in CASES.items():
            start, error = perf_counter(), None
            try:
                case.run(ops)
            except Exception as failure:
                error = f"{type(failure).__name__}: {str(failure).strip()}"
            yield Outcome(f"{name} [{ops.kernels}]", error, perf_counter() - start)
