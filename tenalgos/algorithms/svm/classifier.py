"""The support vector classifier."""

from functools import partial
from typing import Any, Self

import numpy as np

from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.algorithms.svm.base import KernelMachine
from tenalgos.algorithms.svm.machine import Machine
from tenalgos.algorithms.svm.pairs import solve_pairs
from tenalgos.algorithms.svm.signs import sides
from tenalgos.algorithms.svm.training import training_of
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.estimator import by_partition
from tenalgos.core.selection import BackendLike
from tenalgos.core.targets import (
    Classifier,
    as_labels,
    class_factors,
    encode_labels,
    labels_at,
    labels_for,
)
from tenalgos.core.weights import as_sample_weight, in_units
from tenalgos.kernels.similarity import pairs_of_classes


class SVC(Classifier, KernelMachine):
    """A support vector classifier, one against one.

    Args:
        C: The cost of a row's margin violation, before its sample and class weights.
        kernel: "rbf", "linear", "poly", "sigmoid", or "precomputed" if X holds kernel values.
        gamma: A number; "scale" for 1 / (d x the variance of X's cells); "auto" for 1 / d.
        probability: Refused; wrap the model in scikit-learn's `CalibratedClassifierCV`.
        tol: The largest violation of the optimality conditions that may remain.
        cache_size: The most megabytes of kernel rows to keep.
        class_weight: "balanced", or a dict from class to a factor of C.
        max_iter: The most pair steps for each pair of classes. "auto" is finite; -1 is no limit.
        decision_function_shape: "ovr" for a column for each class, "ovo" for each pair.
        break_ties: Give a tied vote to the surest class, and not to the first.
        random_state: Has no effect, since nothing is random.

    Attributes:
        support_: (s,) the rows of X that are support vectors, class by class.
        dual_coef_: (classes - 1, s) their signed weights against each other class.
        intercept_: (pairs,)
        n_iter_: (pairs,) pair steps taken.

    >>> model = SVC(kernel="linear").fit([[-2], [-1], [1], [3]], ["no", "no", "yes", "yes"])
    >>> model.support_, model.coef_, model.predict([[0.5]])
    (array([1, 2], dtype=int32), array([[1.]]), array(['yes'], dtype='<U3'))
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int | str = "auto",
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows of weight 0 count as deleted, and so does a class that has no others."""
        if self.probability not in (False, "deprecated"):
            raise ValueError(
                "probability=True is not supported; use scikit-learn's "
                "CalibratedClassifierCV(SVC(), ensemble=False)."
            )
        settings = self._settings()
        self._check_voting()
        with self._fitting(X) as call, self._progress() as progress:
            n_rows = call.X.shape[0]
            classes, codes = encode_labels(as_labels(y, n_rows))
            weights = as_sample_weight(sample_weight, call.X)
            shares, _ = in_units(weights)
            factors = class_factors(self.class_weight, classes, np.bincount(codes, shares))
            costs = self.C * (factors[codes] if weights is None else factors[codes] * weights)
            rows, sizes = _by_class(codes, costs > 0, classes)
            costs, present = costs[rows], sizes > 0

            training = training_of(call.ops, call.X, shares, self._request(call.X, costs))
            solution = solve_pairs(training, rows, sizes[present], costs, settings, progress)
            self._check_solution(solution)
            sign = -1 if len(solution.biases) == 1 else 1  # a lone pair speaks for its second class
            # Adding 0 turns -0.0 into 0.0.
            values, biases = (sign * a.astype(np.float64) + 0 for a in solution[:2])
            machine = Machine.of(training, rows, sizes[present], values, biases)
            self._store(call, machine)
            self._classes = classes[present]
            self.classes_ = labels_for(call.home, self._classes)
            self.class_weight_ = call.home.receive(factors[present])
            self.n_support_ = call.home.receive(machine.counts.astype(np.int32))
            self.n_iter_ = call.home.receive(solution.steps)
        return self

    @by_partition
    def decision_function(self, X: Any) -> Array:
        """(n,) for two classes, positive for the second; else (n, classes) or (n, pairs)."""
        with self._predicting(X) as call:
            self._check_voting()
            k, by_pair = len(self._classes), self.decision_function_shape == "ovo"
            bytes_per_row("joint", call.X.shape[0], k * (k - 1) // 2 if by_pair else k)
            if k == 2:
                return self._decide(call, lambda ops, decisions: decisions[:, 0])
            if by_pair:
                return self._decide(call, lambda ops, decisions: decisions)
            return self._decide(call, partial(_standings, k=k, with_margins=True))

    @by_partition
    def predict(self, X: Any) -> Array:
        """The class that wins most of its pairs."""
        with self._predicting(X) as call:
            self._check_voting()
            k = len(self._classes)
            ending = sides if k == 2 else partial(_winners, k=k, with_margins=bool(self.break_ties))
            return labels_at(call.home, self._classes, self._decide(call, ending))

    def _check_voting(self) -> None:
        shape = checks.check_choice(
            self.decision_function_shape, "decision_function_shape", ["ovr", "ovo"]
        )
        if checks.check_flag(self.break_ties, "break_ties") and shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")


def _by_class(
    codes: HostArray, counts: HostArray, classes: HostArray
) -> tuple[HostArray, HostArray]:
    """The rows that count, class by class, and how many each class has."""
    rows = np.flatnonzero(counts)
    sizes = np.bincount(codes[rows], minlength=len(classes))
    if np.count_nonzero(sizes) < 2:
        raise ValueError(
            f"y has no more than one class with any weight, {classes[sizes > 0].tolist()}; "
            "a classifier needs rows of at least 2 classes."
        )
    return rows[np.argsort(codes[rows], kind="stable")], sizes


@step
def _standings(ops: Backend, decisions: Array, *, k: int, with_margins: bool) -> Array:
    """(rows, k) wins of each class; plus its summed margins, squeezed to under a third of a win."""
    xp, pairs = ops.xp, ops.from_host(pairs_of_classes(k).ravel())
    is_first = (ops.arange(k)[:, None] <= ops.arange(k - 1))[..., None]

    def by_class(of_pairs: Array) -> Array:
        return xp.reshape(xp.take(of_pairs.T, pairs, axis=0), (k, k - 1, -1))

    wins = xp.sum(ops.cast(by_class(decisions > 0) == is_first, xp.int8), axis=1, dtype=xp.int32)
    if not with_margins:
        return wins.T
    margins = by_class(decisions)
    margins = xp.sum(xp.where(is_first, margins, -margins), axis=1)
    return (ops.cast(wins, ops.wide) + margins / (3 * (xp.abs(margins) + 1))).T


@step
def _winners(ops: Backend, decisions: Array, *, k: int, with_margins: bool) -> Array:
    return ops.xp.argmax(_standings(ops, decisions, k=k, with_margins=with_margins), axis=1)
