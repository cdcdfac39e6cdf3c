"""`LinearSVC`: parameters, costs and predictions."""

import math
import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from tenalgos.algorithms.linear_svm.direction import WIDEST_FACTORED_SPARSE
from tenalgos.algorithms.linear_svm.newton import Solution, Training, minimize
from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.block import Block, Entries
from tenalgos.core.cluster.matrix import sample_of
from tenalgos.core.cluster.source import rows_of, source_of
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix, is_sparse
from tenalgos.core.memory import check_result_fits, within_limit
from tenalgos.core.progress import Progress
from tenalgos.core.rows import Rows
from tenalgos.core.selection import BackendLike
from tenalgos.core.source import RowSource
from tenalgos.core.sparse_rows import SparseRows
from tenalgos.core.survey import cell_range
from tenalgos.core.targets import (
    Classifier,
    class_factors,
    labels_at,
    labels_for,
)
from tenalgos.core.transfer import is_view_on, move, to_host
from tenalgos.core.weights import as_sample_weight, class_weights
from tenalgos.kernels.classes import Linear, joint_scores, linear_scores
from tenalgos.kernels.labels import tally_beside
from tenalgos.kernels.posterior import Report, summarize

_ROW_BYTES, _FEATURE_BYTES = 56, 128  # what the solver holds for each, in each problem
_BATCH_BYTES = 2**29


class LinearSVC(Classifier, Estimator):
    """A linear support vector classifier, with scikit-learn's interface and liblinear's objective.

    It minimises ½|w|² + C x the sum of the losses, for each class against the rest.

    Args:
        penalty: "l2".
        loss: "squared_hinge" or "hinge".
        dual, random_state: Accepted and not needed: the one solver is primal and deterministic.
        tol: Stop once the objective is proved to be within this share of its minimum.
        C: The cost of a unit of loss.
        multi_class: "ovr".
        fit_intercept, intercept_scaling: Give each row a last feature of this value. Its weight
            is penalised like any other, so a large value leaves the intercept freer.
        class_weight: "balanced", or a dict from class to a factor of C.
        verbose: Show progress.
        max_iter: The most Newton steps.
        backend: Where to compute, such as "numpy", "cupy:1" or "jax".

    Attributes:
        coef_: (classes, d), or (1, d) for the second of two classes.
        intercept_: One for each row of `coef_`; 0.0 without `fit_intercept`.
        classes_: Those that have a row of positive weight.
        n_iter_: The most Newton steps that a class took.

    >>> LinearSVC(C=0.25).fit([[-1], [1]], ["no", "yes"]).coef_.round(6)
    array([[0.5]])
    """

    coef_: Array
    intercept_: Array

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        backend: BackendLike = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the (n, d) rows of X and their labels. A row of weight 2 counts as two."""
        self._check_parameters()
        with self._fitting(X) as call:
            classes, codes, counts = tally_beside(call.ops, y, call.X)
            weights = as_sample_weight(sample_weight, call.X)
            totals = counts if weights is None else class_weights(codes, weights, len(classes))
            kept, costs = self._costs(classes, totals)
            data = self._training(call, codes, weights)
            problems = kept[1:] if len(kept) == 2 else kept
            model, gaps, self.n_iter_ = self._solve(data, problems, costs)
            self.classes_ = labels_for(call.home, classes[kept])
            self.coef_ = call.home.receive(model[:, :-1].T).T  # as kernels read it
            intercept = data.constant * model[:, -1]
            self.intercept_ = call.home.receive(intercept) if self.fit_intercept else 0.0
            self._warn_unless_converged(float(gaps.max()))
        return self

    @by_partition
    def decision_function(self, X: Any) -> Array:
        """(n, classes) scores; with two classes (n,), positive for the second."""
        with self._predicting(X) as call:
            return self._scores(call, "joint")

    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) the class with the highest score; of equals, the first."""
        with self._predicting(X) as call:
            return labels_at(call.home, to_host(self.classes_), self._scores(call, "best"))

    def sparsify(self) -> Self:
        """Hold `coef_` as a SciPy CSR matrix."""
        self._check_fitted()
        self.coef_ = sparse.csr_array(_dense(self.coef_))
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        self._check_fitted()
        self.coef_ = _dense(self.coef_) if sparse.issparse(self.coef_) else self.coef_
        return self

    def _as_matrix(self, X: Any) -> Matrix:
        return checks.as_matrix(X, sparse_on_device=True)

    def _check_parameters(self) -> None:
        checks.check_choice(self.penalty, "penalty", ["l2"])
        checks.check_choice(self.loss, "loss", ["squared_hinge", "hinge"])
        checks.check_choice(self.multi_class, "multi_class", ["ovr"])
        if not isinstance(self.dual, bool | np.bool_) and self.dual != "auto":
            raise ValueError(f"dual must be 'auto', True or False, not {self.dual!r}.")
        checks.check_count(self.max_iter, "max_iter", least=0)
        checks.check_positive(self.C, "C")
        checks.check_positive(self.tol, "tol")
        if checks.check_flag(self.fit_intercept, "fit_intercept"):
            checks.check_positive(self.intercept_scaling, "intercept_scaling")

    def _costs(self, classes: HostArray, totals: HostArray) -> tuple[HostArray, HostArray]:
        """The positions of the classes that have weight, and the costs of each problem."""
        kept = np.flatnonzero(totals)
        if len(kept) < 2:
            raise ValueError(
                f"y has only one class with any weight, {classes[kept].tolist()[0]!r}; "
                "a classifier needs rows of at least 2 classes."
            )
        factors = self.C * class_factors(self.class_weight, classes, totals)[kept]
        if not factors.any():
            raise ValueError("class_weight is 0 for every class; give some class a weight.")
        if len(kept) == 2:
            return kept, factors[None, :]
        # As in liblinear, a class's factor counts only in its own problem.
        return kept, np.column_stack([np.full(len(kept), float(self.C)), factors])

    def _training(self, call: Call, codes: Array, weights: Array | None) -> Training:
        ops, X = call.ops, call.X
        rows: RowSource
        if is_sparse(sample_of(X)):
            dense_bytes = 2 * X.shape[1] if X.shape[1] <= WIDEST_FACTORED_SPARSE else 0
            rows = source_of(ops, X, SparseRows, result_bytes=dense_bytes, reused=True)
            n_cells = X.nnz
        else:
            rows, n_cells = rows_of(ops, X, unchecked=True), math.prod(X.shape)
        rows.map(_check_cells)
        return Training(
            rows,
            n_cells,
            rows.split(codes, ops.xp.int32),
            None if weights is None else rows.split(weights),
            float(self.intercept_scaling) if self.fit_intercept else 0.0,
            self.loss == "squared_hinge",
        )

    def _solve(self, data: Training, problems: HostArray, costs: HostArray) -> Solution:
        """As many problems at a time as memory has room for."""
        k, n, d = len(problems), data.rows.n_rows, data.rows.n_features
        check_result_fits(24 * k * d, f"{k:,} x {d:,} coefficients", "use fewer features")
        n = n // len(data.rows) if data.rows.is_remote else n  # each worker brings its own room
        room = within_limit(_BATCH_BYTES, share=0.25) // (_ROW_BYTES * n + _FEATURE_BYTES * d)
        room = min(room, data.rows.ops.tile_bytes // (32 * d))  # wide vectors would leave the cache
        with Progress("LinearSVC", None, bool(self.verbose)) as progress:
            solved = [
                minimize(data, problems[some], costs[some], self.tol, self.max_iter, progress)
                for some in np.array_split(np.arange(k), -(-k // max(room, 1)))
            ]
        models, gaps, counts = zip(*solved, strict=True)
        return Solution(data.rows.ops.xp.concat(models), np.concatenate(gaps), max(counts))

    def _warn_unless_converged(self, gap: float) -> None:
        if math.isnan(gap):
            raise ValueError("The objective overflowed; lower C or the weights, or rescale X.")
        if gap > self.tol:
            cause = (
                f"in max_iter={self.max_iter} steps; raise max_iter"
                if self.n_iter_ == self.max_iter
                else "before rounding stopped its progress; raise tol"
            )
            warnings.warn(
                f"LinearSVC did not converge to tol={self.tol:g} (the duality gap is {gap:.2g} of "
                f"the objective) {cause}, lower C or standardise X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _scores(self, call: Call, report: Report) -> Array:
        def prepare(coef: Any, intercept: Any) -> Linear:
            columns = _dense(coef).T
            offsets = np.zeros(columns.shape[1]) + to_host(intercept)
            return Linear(
                move(call.ops, columns, call.ops.wide), move(call.ops, offsets, call.ops.wide)
            )

        def of_block(ops: Backend, block: Block) -> Array:
            if k == 1:
                result = _of_two_classes(ops, joint_scores(ops, block, linear), report=report)
            elif isinstance(block.values, Entries):
                joint = joint_scores(ops, block, linear)
                result = summarize(ops, joint, report=report, dtype=ops.wide)
            else:
                result = linear_scores(ops, block, linear, report=report, dtype=ops.wide)
            _check_cells(ops, block)  # afterwards, since the kernel's pass may serve for it
            return result

        if is_view_on(call.ops, getattr(self.coef_, "T", None)):
            linear = prepare(self.coef_, self.intercept_)  # quicker than looking for edits
        else:
            linear = self._on_device(call.ops, "coef_ intercept_", prepare)
        k = linear.offsets.shape[0]
        row_bytes = max(bytes_per_row(report, call.X.shape[0], k), 8 * k)
        if is_sparse(call.X):
            return SparseRows(call.ops, call.X, result_bytes=row_bytes).collect(call.home, of_block)
        rows = Rows(call.ops, call.X, result_bytes=row_bytes, once=True, unchecked=True)
        return rows.collect(call.home, of_block)


def _dense(coef: Any) -> HostArray:
    return to_host(coef.toarray() if sparse.issparse(coef) else coef)


def _check_cells(ops: Backend, block: Block) -> None:
    lowest, highest, missing = ops.to_host(cell_range(ops, block)).tolist()
    if missing or max(-lowest, highest) == math.inf:
        if isinstance(block.values, Entries):
            values = sparse.csr_array(tuple(map(ops.to_host, block.values)))
        else:
            values = ops.to_host(block.values)
        checks.refuse_non_finite(values, "X", block.start)
    checks.check_magnitude(max(-lowest, highest), "X", may_be_tiny=True)


@step
def _of_two_classes(ops: Backend, joint: Array, *, report: Report) -> Array:
    return joint[:, 0] if report == "joint" else ops.cast(joint[:, 0] > 0, ops.index)
