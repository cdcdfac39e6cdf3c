"""Input for the estimators that take text, categories and missing cells as they are."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_host_array, as_numbers, check_shape, refuse_sparse
from tenalgos.core.schema import Column, Kind, Schema, find_columns

_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "empty"  # as pandas infers them
_CATEGORIES = "string", "bytes", "boolean", "categorical", "interval"


def as_table(data: Any) -> pd.DataFrame:
    """`data` as a DataFrame that is not empty, on the host."""
    refuse_sparse(data)
    if isinstance(data, pd.DataFrame):
        return check_shape(data, "X")
    array = as_host_array(data, "X")
    array = array if array.dtype.kind in "OSU" else as_numbers(array, "X")
    return pd.DataFrame(check_shape(array, "X"), copy=False)


def schema_of(
    frame: pd.DataFrame, categorical_features: Any, positions: Iterable[int] | None = None
) -> Schema:
    """The kind of each column, or of those at `positions`, with no categories yet."""
    declared = positions_of(frame, categorical_features, "categorical_features")
    names, dtypes = frame.columns.tolist(), frame.dtypes.tolist()

    def kind(at: int) -> Kind:
        if at in declared:
            return Kind.CATEGORICAL
        return Kind.NUMERIC if dtypes[at].kind in "iuf" else _kind_of(names[at], frame.iloc[:, at])

    positions = range(len(names)) if positions is None else positions
    return Schema(tuple(Column(names[at], at, kind(at)) for at in positions), len(names))


def common_schema(of_parts: Sequence[Schema]) -> Schema:
    """A column of text passes for numeric in a part where all its cells are missing."""
    by_column = zip(*(schema.columns for schema in of_parts), strict=True)
    columns = (max(each, key=lambda column: column.kind is Kind.CATEGORICAL) for each in by_column)
    return Schema(tuple(columns), of_parts[0].width)


def positions_of(frame: pd.DataFrame, columns: Any, parameter: str) -> set[int]:
    """Of the columns that a parameter gives as names, positions or a mask."""
    if columns is None:
        return set()
    columns = list(columns) if isinstance(columns, set | frozenset) else columns
    keys = np.atleast_1d(as_host_array(columns, parameter))
    if keys.dtype.kind != "b":
        try:
            return set(find_columns(frame.columns, keys.tolist()))
        except ValueError as error:
            raise ValueError(f"In {parameter}, {error}.") from None
    if keys.shape != frame.shape[1:]:
        raise ValueError(
            f"{parameter} is a mask of shape {keys.shape}, but X has {frame.shape[1]} columns."
        )
    return set(np.flatnonzero(keys).tolist())


def _kind_of(name: object, values: pd.Series) -> Kind:
    found = pd.api.types.infer_dtype(values.dropna() if values.dtype == object else values)
    if found in _NUMBERS or found in _CATEGORIES:
        return Kind.NUMERIC if found in _NUMBERS else Kind.CATEGORICAL
    if found.startswith("mixed"):
        kinds = sorted({type(cell).__name__ for cell in values.dropna()})
        raise TypeError(
            f"Column {name!r} of X mixes {' and '.join(kinds)}. Every cell of the argument must be "
            "a string, or every one a number; correct it, or name it in categorical_features."
        )
    raise ValueError(
        f"Column {name!r} of X holds {found} values; convert them to real numbers, or name it in "
        "categorical_features."
    )


def numbers_in(frame: pd.DataFrame, column: Column, first_row: int = 0) -> HostArray:
    """A numeric column, with NaN for missing cells. Floats keep their type."""
    name = f"Column {column.name!r} of X"
    values: HostArray = as_numbers(frame.iloc[:, column.position], name)
    if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
        raise ValueError(
            f"{name} contains infinity at row {first_row + infinite.argmax()}; "
            "use NaN for a missing value."
        )
    return values
