"""Model files, whose format docs/model_files.md gives.

`container` holds JSON and arrays, `values` turns those into Python values, and `catalog` turns
those into models by each class's layout of `fields`.
"""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from sklearn.base import BaseEstimator

from tenalgos.core.backend import HostArray
from tenalgos.core.selection import BackendLike, get_backend
from tenalgos.io.models import catalog, container
from tenalgos.io.models.fields import require
from tenalgos.io.models.values import Reader, Writer


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens on any backend, in any later release.

    The model is an estimator, a `TableEncoder`, or a `Pipeline` of the encoder and an estimator.

    Raises:
        ValueError: The model, or a named part of it, cannot be stored. Nothing is written.
    """
    writer = Writer(catalog.describe)
    try:
        document = writer.write(model, "model")
        _restored(document, writer.arrays, None)  # never write what would not open
    except ValueError as error:
        raise ValueError(f"This {type(model).__name__} cannot be saved: {error}.") from error
    container.write(path, document, writer.arrays)


def load(path: str | os.PathLike[str], backend: BackendLike = None) -> Any:
    """Read a model that `save` wrote. No code from the file runs, and arrays come as NumPy's.

    Args:
        backend: Becomes the estimator's `backend` parameter.

    Raises:
        ValueError: The file is no model file, or is damaged, inconsistent or of a later format.
    """
    if backend is not None:
        get_backend(backend)
    try:
        return _restored(*container.read(path), backend)
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded: {error}.") from error
    except RecursionError:
        raise ValueError(f"{path} cannot be loaded: its values are nested too deeply.") from None


def _restored(document: Any, arrays: Mapping[str, HostArray], backend: BackendLike) -> Any:
    reader = Reader(arrays, partial(catalog.restore, backend=backend))
    model = reader.read(document)
    require(isinstance(model, BaseEstimator), "it is not a model of tenalgos")
    require(model.__sklearn_is_fitted__(), "it is not fitted")
    require(not reader.arrays, f"nothing uses its array {min(reader.arrays, default='')!r}")
    return model
