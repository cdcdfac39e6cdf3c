"""Python values as JSON and named arrays. What JSON lacks is an object of one key, `{"$tag": ...}`.

Every type comes from a table in this file, so reading imports and calls nothing that a file names.
"""

import datetime
import math
import re
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tenalgos.core.backend import HostArray
from tenalgos.core.checks import as_csr
from tenalgos.core.matrix import is_sparse
from tenalgos.core.selection import is_array
from tenalgos.core.transfer import to_host

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMBERS = {"bool", *_INTEGERS, "float16", "float32", "float64"}
_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}
# The type, and its way to text and back.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$float": (float, repr, float),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$decimal": (Decimal, str, Decimal),
    "$date": (datetime.date, str, datetime.date.fromisoformat),
    "$time": (datetime.time, str, datetime.time.fromisoformat),
    "$datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "$timestamp": (pd.Timestamp, str, pd.Timestamp),
    "$timedelta": (pd.Timedelta, str, pd.Timedelta),
}
_TAGS = {kind: tag for tag, kind in _COLLECTIONS.items()} | {v[0]: t for t, v in _TEXTS.items()}


class Writer:
    """Gathers the `arrays` of what it writes, each named by its place.

    Args:
        describe: Gives the record of a model.
    """

    def __init__(self, describe: Callable[[Any], Any]) -> None:
        self._describe = describe
        self.arrays: dict[str, HostArray] = {}

    def write(self, value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype == np.longdouble:
            value = value.astype(np.float64)  # no file format has it, and no model computes in it
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, range):
            return [self.write(item, f"{place}.{at}") for at, item in enumerate(value)]
        if isinstance(value, Mapping) and all(type(k) is str and k.isidentifier() for k in value):
            return {key: self.write(item, f"{place}.{key}") for key, item in value.items()}
        if isinstance(value, pd.Index | pd.Series | pd.DataFrame):
            value = value.to_numpy()
        if is_array(value) and not isinstance(value, np.generic):
            value = to_host(value)
            if value.dtype.name in _NUMBERS:
                self.arrays[place] = np.asarray(value, value.dtype.name, order="C")
                return {"$array": place}
        try:
            tag, content = self._simplified(value)
        except ValueError as error:
            within = place.partition(".")[2]
            raise ValueError(f"{within}: {error}" if within else str(error)) from error
        return {tag: self.write(content, place)}

    def _simplified(self, value: Any) -> tuple[str, Any]:
        """A tag, and the value in terms of plainer ones."""
        if (tag := _TAGS.get(type(value), "")) in _TEXTS:
            return tag, _TEXTS[tag][1](value)
        if tag:
            return tag, list(value) if tag == "$tuple" else sorted(value, key=repr)
        if is_sparse(value):
            rows = as_csr(value, "it")
            entries = rows.data[: rows.nnz], rows.indices[: rows.nnz]
            return "$csr", [*entries, rows.indptr, int(rows.shape[1])]
        match value:
            case Mapping():
                return "$dict", [list(pair) for pair in value.items()]
            case np.ndarray() if value.dtype == object:
                return "$objects", [list(value.shape), list(value.flat)]
            case np.ndarray() if value.dtype.kind in "US":
                cells = np.asarray(value, value.dtype.newbyteorder("="), order="C")[..., None]
                return "$text", cells.view(np.uint32 if value.dtype.kind == "U" else np.uint8)
            case np.ndarray() if value.dtype.kind in "mM":
                return "$times", [value.dtype.name, value.astype(np.int64)]
            case np.generic() if value.dtype.name in _NUMBERS:
                return "$number", [value.dtype.name, value.item()]
            case np.str_() | np.bytes_() | np.datetime64() | np.timedelta64():
                return "$cell", np.array(value)
            case pd.Interval():
                return "$interval", [value.left, value.right, value.closed]
            case np.random.RandomState():
                return "$random_state", value.get_state(legacy=False)
            case np.random.Generator():
                return "$generator", value.bit_generator.state
            case _ if hasattr(value, "fit"):
                return "$model", self._describe(value)
        found = f"array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise ValueError(f"a model file cannot hold this {found}; replace it with a plain value")


class Reader:
    """Takes each array that it reads out of `arrays`, so that none can count many times.

    Args:
        restore: Gives the model of a record.
    """

    def __init__(self, arrays: Mapping[str, HostArray], restore: Callable[[Any], Any]) -> None:
        self._restore, self.arrays = restore, dict(arrays)

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.read(item) for item in value]
        if not isinstance(value, dict):
            return value
        items = {key: self.read(item) for key, item in value.items()}
        if len(items) != 1 or not (tag := next(iter(items))).startswith("$"):
            return items
        if tag == "$model":
            return self._restore(items[tag])
        try:
            return self._built(tag, items[tag])
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ValueError(f"a {tag} value is malformed ({error})") from error

    def _built(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "$array", str(name) if self.arrays[name].dtype.name in _NUMBERS:
                return self.arrays.pop(name)
            case _, str(text) if tag in _TEXTS:
                return _TEXTS[tag][2](text)
            case _, list(items) if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](items)
            case "$dict", list(pairs):
                return dict(pairs)
            case "$csr", [np.ndarray(), np.ndarray(), np.ndarray(), int()]:
                return _csr(*content)
            case "$objects", [list(shape), list(items)]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "$text", np.ndarray() if content.dtype in (np.uint8, np.uint32):
                if content.max(initial=0) > sys.maxunicode:
                    raise ValueError("it is not Unicode")
                return content.view(f"{'SU'[content.itemsize > 1]}{content.shape[-1]}")[..., 0]
            case "$times", [str(name), np.ndarray() as ticks] if re.match("datetime|timed", name):
                return ticks.astype(np.int64, casting="no").view(name)
            case "$number", [str(name), int(number) | float(number)] if name in _NUMBERS:
                with np.errstate(over="raise"):
                    return np.dtype(name).type(number)
            case "$cell", np.ndarray(ndim=0):
                return content[()]
            case "$interval", [left, right, str(closed)]:
                return pd.Interval(left, right, closed)
            case "$generator", dict(state):
                return np.random.Generator(_bit_generator(state))
            case "$random_state", dict(state):
                random = np.random.RandomState(_bit_generator(state))
                random.set_state(state)  # it also has a spare normal deviate
                return random
        raise ValueError("its tag is unknown, or its parts are not that tag's")


def _csr(data: HostArray, indices: HostArray, bounds: HostArray, width: int) -> Any:
    if not (indices.dtype.kind == bounds.dtype.kind == "i" and data.dtype != np.float16):
        raise ValueError("its arrays have the wrong types")
    if not (bounds.ndim == 1 and bounds[-1] == len(data) and np.all(bounds[:-1] <= bounds[1:])):
        raise ValueError("its row bounds do not rise to its number of entries")
    if indices.size and not 0 <= indices.min() <= indices.max() < width:
        raise ValueError("its columns are out of range")
    return sparse.csr_array((data, indices, bounds), (len(bounds) - 1, width))


def _bit_generator(state: dict[str, Any]) -> Any:
    generator = _GENERATORS[state["bit_generator"]](0)
    generator.state = state  # NumPy checks its positions
    return generator
