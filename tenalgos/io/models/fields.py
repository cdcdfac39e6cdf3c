"""The language in which a layout says what a model holds.

A *field* checks one value and returns it in its plain form. Sizes have names: the first field that
meets a name fixes its value, and every later one must agree. Only a size that ends in "?" may be 0.
"""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.selection import is_array
from tenalgos.core.transfer import to_host

type Known = dict[str, Any]  # the sizes and choices met so far
type Field = Callable[[Any, Known], Any]
type Values = dict[str, Any]


class Layout(NamedTuple):
    """What a file holds of one class of fitted model.

    Attributes:
        fields: One whose name ends in "_" is the attribute of that name.
        describe: Gives the values of the other fields.
        restore: Checks what single fields cannot, and rebuilds the rest of the model.
    """

    fields: Mapping[str, Field]
    describe: Callable[[Any], Values]
    restore: Callable[[Any, Values], None]


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def class_name(value: Any) -> str:
    """With its module, since scikit-learn's classes have the names of ours."""
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def output_of(model: Any) -> Any:
    """What `set_output` chose, or None."""
    return getattr(model, "_sklearn_output_config", {}).get("transform")


def record(fields: Mapping[str, Field]) -> Field:
    def check(value: Any, known: Known) -> Values:
        _require_type(value, dict, "a record")
        for name in sorted(fields.keys() ^ value.keys(), key=str):
            raise ValueError(f"{name} is {'missing' if name in fields else 'unknown'}")
        return {name: _within(name, field, value[name], known) for name, field in fields.items()}

    return check


def list_of(field: Field, length: str | None = None, own: str = "") -> Field:
    """The sizes that are `own` may differ from item to item."""

    def check(value: Any, known: Known) -> list[Any]:
        _require_type(value, list, "a list")
        if length:
            _agree(length, len(value), known)
        items = []
        for at, item in enumerate(value):
            for name in own.split():
                known.pop(name, None)
            items.append(_within(f"item {at}", field, item, known))
        return items

    return check


def optional(field: Field) -> Field:
    return lambda value, known: None if value is None else field(value, known)


def depending(choice: str, fields: Mapping[str, Field]) -> Field:
    """The field for the value that an earlier `one_of` had."""
    return lambda value, known: fields[known[choice]](value, known)


def one_of(choices: Collection[str], name: str = "") -> Field:
    def check(value: Any, known: Known) -> str:
        _require_type(value, str, "text")
        require(value in choices, f"{value!r} is none of {', '.join(choices)}")
        known[name] = value
        return str(value)

    return check


def instance(kind: Any, wanted: str) -> Field:
    return lambda value, known: _require_type(value, kind, wanted)


def fitted(kind: Any, wanted: str) -> Field:
    def check(value: Any, known: Known) -> Any:
        require(_require_type(value, kind, wanted).__sklearn_is_fitted__(), "it is not fitted")
        return value

    return check


text = instance(str, "text")


def flag(value: Any, known: Known) -> bool:
    return bool(_require_type(value, bool | np.bool_, "true or false"))


def whole(least: int = 0, below: str | int = 2**63) -> Field:
    def check(value: Any, known: Known) -> int:
        number = int(_require_type(value, Integral, "a whole number"))
        _require_between(number, number, least, below, known)
        return number

    return check


def size(name: str) -> Field:
    return lambda value, known: _agree(name, whole()(value, known), known)


def real(least: float = -math.inf, finite: bool = True) -> Field:
    def check(value: Any, known: Known) -> float:
        require(not isinstance(value, int) or abs(value) < 1e308, "it is beyond float64")
        number = float(_require_type(value, Real, "a number"))
        _require_floats(np.array(number), least, finite)
        return number

    return check


def array(axes: str, kinds: str, may_be_sparse: bool = False) -> Field:
    """`kinds` are NumPy's letters."""

    def check(value: Any, known: Known) -> Any:
        if not (may_be_sparse and sparse.issparse(value)):
            value = _require_type(
                to_host(value) if is_array(value) else value, np.ndarray, "an array"
            )
        require(value.dtype.kind in kinds, f"it cannot be of type {value.dtype}")
        require(value.ndim == len(axes.split()), f"its shape is {value.shape}, not ({axes})")
        for name, length in zip(axes.split(), value.shape, strict=True):
            _agree(name, length, known)
        return value

    return check


def floats(
    axes: str, least: float | None = -math.inf, finite: bool = True, may_be_sparse: bool = False
) -> Field:
    """float32 or float64. With `least` None, any value goes, even NaN."""

    def check(value: Any, known: Known) -> Any:
        value = array(axes, "fiu", may_be_sparse)(value, known)
        value = value if value.dtype == np.float32 else value.astype(np.float64, copy=False)
        if least is not None:
            _require_floats(value.data if sparse.issparse(value) else value, least, finite)
        return value

    return check


def logs(axes: str, most: float = sys.float_info.max) -> Field:
    """Logarithms, so minus infinity is among them."""

    def check(value: Any, known: Known) -> Any:
        value = floats(axes, finite=False)(value, known)
        highest = float(value.max(initial=-math.inf))
        require(highest <= most, f"it cannot hold {highest}")
        return value

    return check


def numbers(axes: str, may_be_sparse: bool = False) -> Field:
    """Finite, and of the type that the user gave."""

    def check(value: Any, known: Known) -> Any:
        value = array(axes, "biuf", may_be_sparse)(value, known)
        _require_floats(value.data if sparse.issparse(value) else value, -math.inf, finite=True)
        return value

    return check


def integers(axes: str, least: int = 0, below: str | int = 2**63) -> Field:
    def check(value: Any, known: Known) -> Any:
        if (value := array(axes, "i")(value, known)).size:
            _require_between(int(value.min()), int(value.max()), least, below, known)
        return value

    return check


def labels(axis: str) -> Field:
    def check(value: Any, known: Known) -> Any:
        value = array(axis, "biufOSUmM")(value, known)
        distinct(value.tolist(), known)
        return value

    return check


def hashable(value: Any, known: Known) -> Any:
    try:
        hash(value)
    except TypeError as error:
        raise ValueError(f"a {type(value).__name__} cannot be a name or label") from error
    return value


def distinct(value: Any, known: Known) -> list[Any]:
    """A list of labels or categories."""
    items = [hashable(item, known) for item in _require_type(value, list, "a list")]
    require(len(set(items)) == len(items), "it lists a value twice")
    require(not any(pd.isna(item) is True for item in items), "it lists a missing value")
    return items


def _within(name: str, field: Field, value: Any, known: Known) -> Any:
    try:
        return field(value, known)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def _agree(name: str, length: int, known: Known) -> int:
    require(length or name.endswith("?"), f"it has no {name}")
    expected = known.setdefault(name, length)
    require(length == expected, f"it has {length} {name.rstrip('?')}, and the model {expected}")
    return length


def _require_type(value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"it must be {wanted}, not {class_name(value)}")
    return value


def _require_between(low: int, high: int, least: int, below: str | int, known: Known) -> None:
    limit = known[below] if isinstance(below, str) else below
    found = low if low < least else high
    require(least <= found < limit, f"{found} is not from {least} to {limit - 1}")


def _require_floats(values: Any, least: float, finite: bool) -> None:
    if values.size:
        low, high = float(values.min()), float(values.max())
        require(low >= least, f"it cannot hold {low}")
        require(not finite or (math.isfinite(low) and math.isfinite(high)), "it holds infinity")
