"""Checks of what callers pass in. Each error names the cause and the remedy.

Some wording is scikit-learn's, because its estimator checks and its users look for it.
"""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import Array, HostArray
from tenalgos.core.matrix import Matrix, are_sparse, canonical_csr, csr_of, is_canonical, is_sparse
from tenalgos.core.selection import backend_holding, is_array, is_dask
from tenalgos.core.transfer import to_host

type Random = np.random.RandomState | np.random.Generator

SMALLEST_MAGNITUDE, LARGEST_MAGNITUDE = 1e-130, 1e140


def as_matrix(data: Any, name: str = "X", *, sparse_on_device: bool = False) -> Matrix:
    """Check that `data` is a non-empty table of real numbers, without copying it.

    A sparse matrix on a device comes to the host, unless the caller takes `sparse_on_device`.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":  # as most input is
        return check_shape(data, name)
    data = data.compute() if is_dask(data) else data  # such as a start
    if isinstance(data, pd.DataFrame) and data.size and are_sparse(data.dtypes):
        data = csr_of(data, range(data.shape[1]))
    if isinstance(data, pd.DataFrame):
        matrix = _numeric_frame(data, name)
    elif is_sparse(data):
        _refuse_complex(data.dtype.kind == "c", name)
        matrix = as_csr(data, name, not sparse_on_device) if data.ndim == 2 else data
    else:
        matrix = as_numbers(data, name)
    return check_shape(matrix, name)


def as_csr(matrix: Matrix, name: str, on_host: bool = True) -> Matrix:
    """A 2-D sparse matrix as CSR. SciPy does not check the indices, and compiled code needs to."""
    layout = getattr(matrix, "format", None)
    if layout in ("csr", "csc"):
        bounds, length = matrix.indptr, matrix.shape[layout == "csr"]
        with backend_holding(matrix).scope():
            indices = matrix.indices[: int(bounds[-1])].view(f"u{matrix.indices.itemsize}")
            if (indices.size and int(indices.max()) >= length) or (bounds[1:] < bounds[:-1]).any():
                raise ValueError(
                    f"{name} is a malformed sparse matrix: its indices do not fit its shape, "
                    f"{matrix.shape}, or its indptr falls. Build it again."
                )
    elif layout == "coo" and matrix.dtype.kind in "iu":  # its repeats must add up without wrapping
        matrix = type(matrix)((matrix.data.astype(float), (matrix.row, matrix.col)), matrix.shape)
    rows = backend_holding(matrix).as_csr(matrix, on_host)
    if sparse.issparse(rows) and rows.dtype.kind == "b" and not is_canonical(rows):
        return canonical_csr(rows, bool)  # a repeat of True is True, and would become 2
    return rows


def refuse_dask(data: Any, name: str, limit: str) -> None:
    if is_dask(data):
        raise TypeError(
            f"{name} is a Dask collection, and {limit} in memory only; pass {name}.compute(), or "
            "that of a sample of its rows."
        )


def refuse_sparse(data: Any) -> None:
    if is_sparse(data):
        raise TypeError("X is sparse, and this estimator needs dense data; pass X.toarray().")


def check_shape(matrix: Matrix, name: str) -> Matrix:
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, one row per sample, but has shape {tuple(matrix.shape)}. Reshape "
            "your data with reshape(-1, 1) for a single feature or reshape(1, -1) for one sample."
        )
    for size, unit in zip(matrix.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} is empty: found 0 {unit}(s) (shape={tuple(matrix.shape)}) while a minimum "
                f"of 1 is required. Pass at least one {unit}."
            )
    return matrix


def as_host_array(data: Any, name: str) -> HostArray:
    """`data` as a NumPy array, with no cell lost or changed on the way."""
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked (missing) values; fill them or drop their rows.")
    try:
        array = to_host(data)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged: its rows differ in length. Give every row the same features."
        ) from error
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        cells = np.array(data, object)  # NumPy spells out any numbers among text, NaN included
        return array if all(isinstance(cell, str) for cell in cells.flat) else cells
    return array


def as_numbers(data: Any, name: str) -> Array:
    """`data` as a dense array of real numbers, left in its own library if it has one."""
    if is_array(data) and not isinstance(data, np.ndarray | np.generic) and not is_dask(data):
        if getattr(data, "is_sparse", False):
            raise ValueError(f"{name} is a sparse tensor; pass a dense one or a SciPy matrix.")
        _refuse_complex(backend_holding(data).xp.isdtype(data.dtype, "complex floating"), name)
        return data.detach() if getattr(data, "requires_grad", False) else data
    if data is None:
        raise ValueError(f"{name} is None; pass an array of numbers.")
    array = as_host_array(data, name)
    if array.dtype.names:
        raise ValueError(f"{name} is a structured array; pass pandas.DataFrame({name}) instead.")
    _refuse_complex(array.dtype.kind == "c", name)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations; convert them to numbers first.")
    text = next((cell for cell in array.flat if isinstance(cell, str | bytes)), None)
    if text is not None:
        raise ValueError(
            f"{name} holds text such as {str(text)!r} where numbers are needed; "
            "convert, encode or drop it."
        )
    if array.ndim and array.size and np.ndim(array.flat[0]):
        return as_numbers(array.tolist(), name)
    return np.where(pd.isna(array), np.nan, array).astype(np.float64)


def _numeric_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if dtype.kind not in "biuf":
            column = f"Column {frame.columns[position]!r} of {name}"
            frame.isetitem(position, as_numbers(frame.iloc[:, position], column))
    return frame


def _refuse_complex(is_complex: bool, name: str) -> None:
    if is_complex:
        raise ValueError(f"Complex data not supported: split {name} into real and imaginary parts.")


def refuse_non_finite(values: Matrix, name: str, first_row: int = 0) -> None:
    """Raise for the first NaN or infinity in a NumPy array or CSR matrix, if there is one."""
    if sparse.issparse(values):
        row = int(np.searchsorted(values.indptr, np.isfinite(values.data).argmin(), "right")) - 1
        first_row, values = first_row + row, values[[row]].toarray()
    finite = np.isfinite(values)
    if not finite.all():
        row, *rest = (int(i) for i in np.unravel_index(finite.argmin(), values.shape))
        found = "NaN" if np.isnan(values[row, *rest]) else "infinity"
        column = f", column {rest[0]}" if rest else ""
        raise ValueError(
            f"Input {name} contains {found} at row {first_row + row}{column}; "
            "replace such values or drop their rows."
        )


def check_magnitude(largest: float, name: str, may_be_tiny: bool = False) -> None:
    """Refuse values whose squared differences, or sums of them, float64 cannot hold."""
    if largest > LARGEST_MAGNITUDE or (0 < largest < SMALLEST_MAGNITUDE and not may_be_tiny):
        raise ValueError(
            f"The largest magnitude in {name} is {largest:.3g}, outside the range from "
            f"{SMALLEST_MAGNITUDE:g} to {LARGEST_MAGNITUDE:g} in which float64 holds squared "
            "distances; rescale the data."
        )


def as_parameter(given: Any, name: str, shape: tuple[int, ...], axes: str) -> HostArray:
    """A finite float64 array of the given shape, whose `axes` an error names."""
    values = to_host(as_numbers(given, name)).astype(np.float64)
    if values.shape != shape:
        raise ValueError(f"The shape of {name} is {values.shape}; it must be ({axes}) = {shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity; give finite numbers.")
    return values


def as_shares(given: Any, name: str, count: int, axes: str) -> HostArray:
    """`count` probabilities that add up to 1."""
    shares = as_parameter(given, name, (count,), axes)
    if shares.min() < 0:
        raise ValueError(f"{name} must be non-negative, but has {shares.min():g}.")
    if not math.isclose(shares.sum(), 1, rel_tol=1e-5):
        raise ValueError(f"The sum of the {name} should be 1, but is {shares.sum():g}.")
    return shares


def as_random(random_state: Any) -> Random:
    if isinstance(random_state, np.random.Generator):
        return random_state
    from sklearn.utils import check_random_state

    return check_random_state(random_state)  # type: ignore[no-any-return]


def check_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_groups(value: Any, name: str, n_rows: int) -> int:
    """A number of clusters or components, which cannot exceed the rows."""
    if (k := check_count(value, name)) > n_rows:
        raise ValueError(
            f"{name}={k} exceeds the rows of X (n_samples={n_rows}); use at most {n_rows}."
        )
    return k


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_non_negative(value: Any, name: str) -> float:
    if not isinstance(value, Real) or math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be a number, 0 or more, not {value!r}.")
    return float(value)


def check_amount(value: Any, name: str) -> float:
    """A finite number, 0 or more."""
    if check_non_negative(value, name) == math.inf:
        raise ValueError(f"{name} must be finite, not {value!r}.")
    return float(value)


def check_positive(value: Any, name: str, may_be_infinite: bool = False) -> float:
    if not (isinstance(value, Real) and float(value) > 0 and (may_be_infinite or value < math.inf)):
        kind = "number" if may_be_infinite else "finite number"
        raise ValueError(f"{name} must be a {kind} above 0, not {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not supported; choose from {options}.")
    return value
