"""What every tree estimator does around growing its tree."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tenalgos.algorithms.scoring import bytes_per_row
from tenalgos.algorithms.trees.columns import Columns, as_input
from tenalgos.algorithms.trees.export import Printer
from tenalgos.algorithms.trees.segments import starts_of
from tenalgos.algorithms.trees.training import Training
from tenalgos.algorithms.trees.tree import Tree
from tenalgos.algorithms.trees.walking import Walker, rows_to_walk
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.core.estimator import Call, Estimator, by_partition
from tenalgos.core.matrix import Matrix
from tenalgos.core.survey import survey
from tenalgos.core.targets import Classifier, encode_labels, labels_at, labels_for
from tenalgos.core.transfer import Home, host_dtype, to_host
from tenalgos.core.weights import as_sample_weight, in_units


class Targets(NamedTuple):
    values: HostArray  # (outputs, n) as kernels take them
    widths: Sequence[int]  # the number of classes of each output; empty for regression
    factors: HostArray | None = None  # (n,) by which to multiply the rows' weights


class Weights(NamedTuple):
    values: Array | None  # on the device, in units; None if all are 1
    unit: float


class TreeEstimator(Estimator, ABC):
    """A subclass says how to read its `_targets`, and how to `_grow` on training data."""

    categorical_features: Any
    tree_: Tree
    _fits_partitions = False
    _preference: HostArray | None = None  # the order in which classes win ties, if not their own

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree on the (n, d) rows of X. A row of weight 0 is as good as deleted."""
        with self._fitting(X) as call:
            self._grow(*self._training(call, y, sample_weight))
        return self

    @by_partition
    def apply(self, X: Any) -> Array:
        """(n,) the leaf that each row reaches, or in C4.5 the node whose value it lacks."""
        with self._predicting(X) as call:
            return self._walk(
                call, lambda walker, block, stops: call.ops.cast(stops, call.ops.index)
            )

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """(n, nodes) with 1 for each node on a row's way to `apply`'s."""
        checks.refuse_dask(X, "X", "decision_path works")
        nodes, parents = to_host(self.apply(X)), self.tree_.parents
        depths = np.searchsorted(self.tree_.level_starts, nodes, side="right")
        bounds = np.append(0, depths.cumsum())
        columns, places = np.zeros(bounds[-1], np.int32), bounds[1:] - 1
        while nodes.any():
            nodes, places = nodes[nodes > 0], places[nodes > 0]
            columns[places] = nodes
            nodes, places = parents[nodes - 1], places - 1
        return sparse.csr_matrix(
            (np.ones(len(columns), int), columns, bounds), (len(depths), self.tree_.node_count)
        )

    def get_depth(self) -> int:
        """The most tests on the way to a leaf."""
        self._check_fitted()
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        self._check_fitted()
        return self.tree_.n_leaves

    @property
    def feature_importances_(self) -> Array:
        """(d,) each feature's share of the fall in impurity."""
        self._check_fitted()
        return self._importances

    def export_text(
        self, *, feature_names: Any = None, class_names: Any = None, max_depth: int | None = None
    ) -> str:
        """A line for each branch. A leaf shows its weight and, after a slash, that in error."""
        return self._printer(feature_names, class_names).text(max_depth)

    def export_rules(self, *, feature_names: Any = None, class_names: Any = None) -> str:
        """One line of "if ... then ..." for each leaf that training rows reached."""
        return self._printer(feature_names, class_names).rules()

    def export_graphviz(
        self, *, feature_names: Any = None, class_names: Any = None, max_depth: int | None = None
    ) -> str:
        """The tree in Graphviz's DOT language."""
        return self._printer(feature_names, class_names).graphviz(max_depth)

    def _printer(self, feature_names: Any, class_names: Any) -> Printer:
        self._check_fitted()
        if feature_names is None:
            feature_names = self._columns.names or [f"x[{f}]" for f in range(self.n_features_in_)]
        if len(feature_names) != self.n_features_in_:
            raise ValueError(
                f"feature_names has {len(feature_names)} names; give {self.n_features_in_}."
            )
        classes = getattr(self, "_classes", [])
        if class_names is not None:
            given = [class_names] if len(classes) == 1 else class_names
            if [len(names) for names in given] != [len(names) for names in classes]:
                raise ValueError("class_names must have one name for each class in classes_.")
            classes = given
        return Printer(
            self.tree_, self._columns, list(feature_names), classes, self._preference, self._dtype
        )

    @abstractmethod
    def _targets(self, call: Call, y: Any) -> Targets: ...

    @abstractmethod
    def _grow(self, data: Training, weights: Weights) -> None:
        """Check the parameters, and `_keep` a tree."""

    def _keep(self, tree: Tree, data: Training) -> None:
        self.tree_, self._importances = tree, data.home.receive(tree.importances(data.n_features))

    def _as_matrix(self, X: Any) -> Matrix:
        return as_input(X, self.categorical_features is not None)

    def _training(self, call: Call, y: Any, sample_weight: Any) -> tuple[Training, Weights]:
        targets = self._targets(call, y)
        weights, unit = in_units(as_sample_weight(sample_weight, call.X))
        if targets.factors is not None:
            product = targets.factors if weights is None else targets.factors * weights
            weights, further_unit = in_units(as_sample_weight(product, call.X))
            unit *= further_unit
        counted = None if weights is None or weights.all() else weights.nonzero()[0]
        self._columns, matrix = Columns.of(call.X, self.categorical_features, counted)
        self.n_outputs_ = len(targets.values)
        data = Training(
            call._replace(X=matrix), self._columns, targets.values, targets.widths, counted
        )
        self._dtype = host_dtype(data.dtype, call.ops.xp)
        return data, Weights(None if weights is None else data.per_row(weights), unit)

    def _walker(self, ops: Backend) -> Walker:
        return self._on_device(ops, "tree_", lambda tree: Walker(ops, tree, self._preference))

    def _walk(
        self, call: Call, answer: Callable[[Walker, Block, Array], Any], row_bytes: int = 8
    ) -> Any:
        """`answer(walker, block, the nodes where its rows stop)` for all rows."""
        walker = self._walker(call.ops)

        def of_block(ops: Backend, block: Block) -> Any:
            survey(ops, block, any_size=True)
            return answer(walker, block, walker.stops(block))

        rows = rows_to_walk(call.ops, self._columns.matrix(call.X), row_bytes, once=True)
        return rows.collect(call.home, of_block)

    def _values(self, call: Call) -> Array:
        row_bytes = bytes_per_row("posterior", call.X.shape[0], self.tree_.sums.means.shape[1])
        return self._walk(call, Walker.values, row_bytes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class TreeClassifier(Classifier, TreeEstimator):
    @by_partition
    def predict(self, X: Any) -> Array:
        """(n,) or (n, outputs) the most probable class of each row."""
        with self._predicting(X) as call:
            if self.n_outputs_ == 1:
                return labels_at(
                    call.home, self._classes[0], self._walk(call, Walker.winners)[:, 0]
                )
            winners = self._walk(
                call._replace(home=Home.of(None)), Walker.winners, 4 * self.n_outputs_
            )
            labels = [
                classes[codes] for classes, codes in zip(self._classes, winners.T, strict=True)
            ]
            return labels_for(call.home, np.stack(labels, axis=1))

    @by_partition
    def predict_proba(self, X: Any) -> Any:
        """(n, classes) the classes' shares of each row's leaf, or a list of these for each output.

        The winner of a tie may be raised by one ulp, so that the first largest is `predict`'s.
        """
        with self._predicting(X) as call:
            shares, widths = self._values(call), np.array(self.tree_.widths)
            spans = zip(starts_of(widths).tolist(), widths.cumsum().tolist(), strict=True)
            return shares if len(widths) == 1 else [shares[:, start:stop] for start, stop in spans]

    @by_partition
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`."""
        shares, home = self.predict_proba(X), Home.of(X)
        with home.ops.scope():
            log = home.ops.xp.log
            return [log(part) for part in shares] if isinstance(shares, list) else log(shares)

    def _encoded(self, call: Call, labels: HostArray) -> Targets:
        """Set the classes from (n,) or (n, outputs) labels."""
        classes, codes = zip(*map(encode_labels, labels.reshape(len(labels), -1).T), strict=True)
        widths = self._set_classes(call.home, classes)
        return Targets(
            np.stack(codes) + starts_of(np.array(widths)).astype(np.int32)[:, None], widths
        )

    def _set_classes(self, home: Home, by_output: Sequence[HostArray]) -> list[int]:
        """Returns how many each output has."""
        self._classes, widths = by_output, [len(each) for each in by_output]
        classes = [labels_for(home, each) for each in by_output]
        self.classes_ = classes[0] if len(widths) == 1 else classes
        self.n_classes_ = widths[0] if len(widths) == 1 else np.array(widths)
        return widths
