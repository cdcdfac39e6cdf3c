"""What `SVC` and `SVR` share: their parameters, fitted attributes and route to a prediction."""

import math
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.svm.function import KINDS, Request
from tenalgos.algorithms.svm.machine import Ending, Machine, predictor_of
from tenalgos.algorithms.svm.solver import NO_CAP, Settings, Solution
from tenalgos.core import checks
from tenalgos.core.backend import Array, HostArray
from tenalgos.core.estimator import Call, Estimator
from tenalgos.core.matrix import Matrix, is_sparse
from tenalgos.core.memory import within_limit
from tenalgos.core.progress import Progress


class KernelMachine(Estimator):
    C: float
    kernel: str
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    verbose: bool | int
    max_iter: int | str
    _fits_partitions = False

    @property
    def coef_(self) -> Array:
        """The weights of the features, for a linear kernel."""
        self._check_fitted()
        if self._coef is None:
            raise AttributeError("coef_ is only available after a fit with a linear kernel.")
        return self._coef

    def _as_matrix(self, X: Any) -> Matrix:
        if self._is_precomputed() and is_sparse(X):
            raise TypeError("Sparse precomputed kernels are not supported; pass X.toarray().")
        return super()._as_matrix(X)

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _settings(self) -> Settings:
        checks.check_positive(self.C, "C", may_be_infinite=True)
        if isinstance(self.max_iter, str):
            checks.check_choice(self.max_iter, "max_iter", ["auto"])
            cap = None
        else:
            cap = checks.check_count(self.max_iter, "max_iter", least=-1)
        shrinking = checks.check_flag(self.shrinking, "shrinking")
        return Settings(
            checks.check_positive(self.tol, "tol"), NO_CAP if cap == -1 else cap, shrinking
        )

    def _request(self, X: Matrix, costs: HostArray) -> Request:
        """`costs` bound the coefficients, in the units of `tol`."""
        if callable(self.kernel):
            raise ValueError(
                "A function as kernel is not supported; pass its values, with kernel='precomputed'."
            )
        kind = checks.check_choice(self.kernel, "kernel", KINDS)
        if kind == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, but X is {X.shape[0]} x "
                f"{X.shape[1]}; pass the kernel values between all pairs of training rows."
            )
        if isinstance(self.gamma, str):
            follows_data = checks.check_choice(self.gamma, "gamma", ["scale", "auto"]) == "scale"
            gamma = None if follows_data else 1 / X.shape[1]
        else:
            gamma = checks.check_amount(self.gamma, "gamma")
        if not isinstance(self.coef0, Real) or not math.isfinite(self.coef0):
            raise ValueError(f"coef0 must be a finite number, not {self.coef0!r}.")
        cache_bytes = int(checks.check_positive(self.cache_size, "cache_size") * 2**20)
        return Request(
            kind,
            checks.check_count(self.degree, "degree", least=0),
            gamma,
            float(self.coef0),
            within_limit(cache_bytes, share=0.5),
            float(self.tol / np.sqrt(np.square(costs).sum())),
        )

    def _progress(self) -> Progress:
        if not isinstance(self.verbose, Integral | np.bool_):
            raise ValueError(
                f"verbose must be True, False or a whole number, not {self.verbose!r}."
            )
        return Progress(f"{type(self).__name__} rounds", None, bool(self.verbose))

    def _check_solution(self, solution: Solution) -> None:
        if not (np.isfinite(solution.values).all() and np.isfinite(solution.biases).all()):
            raise ValueError(
                "The dual coefficients or intercepts are not finite; lower C, or scale X down."
            )
        self.fit_status_ = int(not solution.converged.all())
        if self.fit_status_:
            warnings.warn(
                f"The solver stopped after {solution.steps.max():,} steps, short of "
                f"tol={self.tol}. Scale the features, lower C, or raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _store(self, call: Call, machine: Machine) -> None:
        def public(array: Any, like_input: bool = False) -> Any:
            if like_input and sparse.issparse(call.X):
                return type(call.X)(array, copy=True)
            return call.home.receive(np.ascontiguousarray(array))

        self._machine, self._gamma = machine, machine.function.gamma
        self.shape_fit_ = tuple(call.X.shape)
        self.support_ = public(machine.support.astype(np.int32))
        self.support_vectors_ = public(machine.vectors, like_input=True)
        self.dual_coef_ = public(machine.weights.T, like_input=True)
        self.intercept_ = public(machine.intercepts)
        self._coef = None if machine.planes is None else public(machine.planes, like_input=True)

    def _decide(self, call: Call, ending: Ending) -> Array:
        ops = call.ops
        return self._on_device(ops, "_machine", lambda fit: predictor_of(ops, fit))(call, ending)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        tags.input_tags.sparse = not self._is_precomputed()
        return tags
