"""The estimator base: scikit-learn's protocol, on arrays of any library."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from tenalgos.core.backend import Backend, leafwise
from tenalgos.core.checks import as_matrix, refuse_dask
from tenalgos.core.cluster.lazy import layout_of, results_of
from tenalgos.core.cluster.matrix import SplitMatrix, sample_of
from tenalgos.core.cluster.parcel import on_default_device
from tenalgos.core.matrix import Matrix, is_sparse
from tenalgos.core.memory import chosen_limit, limited_to
from tenalgos.core.selection import BackendLike, get_backend, is_array, is_dask, use_backend
from tenalgos.core.transfer import Home, to_host


class Call(NamedTuple):
    """One call of an estimator: where it runs, its checked input, and where results go."""

    ops: Backend
    X: Matrix
    home: Home


def by_partition[Method: Callable[..., Any]](method: Method) -> Method:
    """Mark a method with a result for each row of X. For Dask input, the result is lazy."""

    @wraps(method)
    def run(self: "Estimator", *arguments: Any, **options: Any) -> Any:
        if not self._is_lazy(arguments[0] if arguments else options.get("X")):
            return method(self, *arguments, **options)
        self._check_fitted()
        given = inspect.signature(method).bind(self, *arguments, **options).arguments
        del given["self"]
        return self._lazily(method.__name__, given.pop("X", None), given)

    return cast(Method, run)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass does its work inside `_fitting` and `_predicting`, and adds the algorithm."""

    backend: BackendLike
    n_features_in_: int
    _fits_partitions: ClassVar[bool] = True  # of a Dask collection

    @contextmanager
    def _fitting(self, X: Any, reset: bool = True) -> Iterator[Call]:
        """Check `X` and enter the backend's scope. A fit that fails leaves the model as it was."""
        before = dict(vars(self))
        try:
            if not self._fits_partitions:
                refuse_dask(X, "X", f"{type(self).__name__} fits")
            X, matrix = self._checked(X, reset)
            self._copies: dict[Hashable, tuple[Any, Any]] = {}
            with self._running(X, matrix) as call:
                yield call
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _predicting(self, X: Any, reduces: bool = False) -> Iterator[Call]:
        """Check that the model is fitted and that `X` suits it, and enter the backend's scope.

        Args:
            reduces: The caller only sums over the rows, so they may be in partitions.
        """
        self._check_fitted()
        if not reduces:
            refuse_dask(X, "X", "this method works")
        with self._running(*self._checked(X, reset=False)) as call:
            yield call

    def _checked(self, X: Any, reset: bool) -> tuple[Any, Matrix]:
        """X, or of a Dask collection its first row; and the matrix."""
        if is_dask(X):
            matrix = SplitMatrix.of(X, clone(self)._as_matrix)
            X = matrix.sample
        else:
            matrix = self._as_matrix(X)
        self._check_columns(X, matrix, reset)
        return X, matrix

    @contextmanager
    def _running(self, X: Any, matrix: Matrix) -> Iterator[Call]:
        held = (
            X if is_array(X) or is_sparse(X) else sample_of(matrix)
        )  # it may have left its device
        call = Call(get_backend(self.backend, held), matrix, Home.of(held))
        with call.home.ops.scope(), call.ops.scope():
            yield call

    def _as_matrix(self, X: Any) -> Matrix:
        return as_matrix(X)

    def _is_lazy(self, X: Any) -> bool:
        return is_dask(X)

    def _lazily(self, method: str, X: Any, options: dict[str, Any]) -> Any:
        parts, lengths, made_up_row = layout_of(X)
        answer = partial(self._for_workers(method, X), **options)
        return results_of(answer, self._example(method, made_up_row, options), lengths, parts)

    def _example(self, method: str, row: Matrix, options: dict[str, Any]) -> Any:
        """A result for one row, which shows its form and finds faults before any task runs."""
        return _plain(self, method)(row, **options)

    def _with(self, **changes: Any) -> Self:
        """A model that shares all other attributes."""
        model = type(self).__new__(type(self))
        model.__dict__ = vars(self) | changes
        return model

    def _for_workers(self, method: str, X: Any, **changes: Any) -> Callable[..., Any]:
        """A method for use on any worker, which no later fit or change of settings affects."""
        ops, limit = on_default_device(get_backend(self.backend, X)), chosen_limit()
        model = self._with(backend=None, labels_=None, _copies={}, **changes)

        def answer(*arguments: Any, **options: Any) -> Any:
            with use_backend(ops), limited_to(limit):
                return _plain(model, method)(*arguments, **options)

        return answer

    def _on_device[Copy](self, ops: Backend, names: str, prepare: Callable[..., Copy]) -> Copy:
        """`prepare(*attributes)`, done once for each backend and again if an attribute changes.

        Args:
            names: Of the attributes, with spaces between.
        """
        attributes = [getattr(self, name) for name in names.split()]
        copies = self.__dict__.setdefault("_copies", {})  # a user may have set the attributes
        sources, copy = copies.get((ops, names), (None, None))
        if sources is None or not _unchanged(sources, attributes):
            copy = prepare(*attributes)
            # Users may edit a public NumPy attribute in place, so that is compared by value.
            copies[ops, names] = _snapshot(attributes) if names.endswith("_") else attributes, copy
        return copy  # type: ignore[no-any-return]

    def _n_features(self) -> int:
        return self.n_features_in_

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet; call fit with training data first."
            )

    def _check_columns(self, X: Any, matrix: Matrix, reset: bool) -> None:
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            # Only the column names are left to scikit-learn.
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        if reset:
            self.n_features_in_ = matrix.shape[1]
        elif matrix.shape[1] != self._n_features():
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self._n_features()} features as input; pass the columns it was fitted on."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Only host arrays, so that the pickle opens on a machine without the backend."""
        state = {name: _for_pickle(value) for name, value in super().__getstate__().items()}
        return state | {"_copies": {}} if "_copies" in state else state


def _plain(model: Estimator, method: str) -> Callable[..., Any]:
    """A method without the wrapper by which `set_output` would make a table of each partition."""
    return partial(inspect.unwrap(getattr(type(model), method)), model)


def _snapshot(value: Any) -> Any:
    if isinstance(value, list):
        return [_snapshot(item) for item in value]
    # In its own layout: comparing arrays of two layouts takes many times as long.
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


def _unchanged(before: Any, now: Any) -> bool:
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_unchanged, before, now))
    if isinstance(before, np.ndarray) and isinstance(now, np.ndarray) and before is not now:
        return before.shape == now.shape and not np.count_nonzero(before != now)
    return before is now


def _for_pickle(value: Any) -> Any:
    if isinstance(value, Backend):
        return value.name
    if isinstance(value, SplitMatrix):
        value = value.whole()
    if isinstance(value, tuple):
        return leafwise(_for_pickle, value)
    if isinstance(value, list):
        return [_for_pickle(item) for item in value]
    return to_host(value) if is_array(value) and not isinstance(value, np.generic) else value
