"""Which backend runs a call.

The backend called NAME is the package `tenalgos_NAME`. It offers `create(device)`, for the text
after the colon in a name such as "cupy:1", and `holding(array)`, for an array of its own library.
"""

import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple, get_args

import array_api_compat
import numpy as np

from tenalgos.core.backend import Backend, BackendError, KernelChoice

type BackendLike = str | Backend | None

_PREFIX = "tenalgos_"
_SPARSE_MODULES = {"cupy": "cupyx.scipy.sparse", "jax": "jax.experimental.sparse"}
_scoped: ContextVar[BackendLike] = ContextVar("tenalgos_backend", default=None)
_default: BackendLike = None


class BackendStatus(NamedTuple):
    usable: bool
    detail: str  # the device and versions, or what is missing


def set_backend(backend: BackendLike) -> None:
    """Run on `backend` from now on, in every thread. `None` undoes it."""
    global _default
    if backend is not None:
        get_backend(backend)
    _default = backend


@contextmanager
def use_backend(backend: BackendLike) -> Iterator[Backend]:
    """Run on `backend` inside a `with` block, in this thread or task only."""
    selected = get_backend(backend)
    token = _scoped.set(backend or _scoped.get())
    try:
        yield selected
    finally:
        _scoped.reset(token)


def get_backend(backend: BackendLike = None, data: object = None) -> Backend:
    """The backend that a call with this `backend=` argument and input would run on.

    The first that is set wins: the argument, `use_backend`, `set_backend`, the variable
    `TENALGOS_BACKEND`, and last the library and device of `data`.
    """
    chosen = backend
    if chosen is None:
        chosen = _scoped.get() or _default or os.environ.get("TENALGOS_BACKEND") or None
    if isinstance(chosen, Backend):
        return chosen
    if chosen is not None and not isinstance(chosen, str):
        raise BackendError(f"backend must be a name such as 'numpy' or 'jax', not {chosen!r}.")
    selected = backend_holding(data) if chosen is None else _create(chosen.strip().lower())
    return _with_kernels(selected, os.environ.get("TENALGOS_KERNELS") or "auto")


def available_backends() -> dict[str, BackendStatus]:
    """For each installed backend, whether it can run here, and on what or why not."""
    statuses = {}
    for name in _installed():
        try:
            statuses[name] = BackendStatus(True, _create(name).describe())
        except BackendError as error:
            statuses[name] = BackendStatus(False, str(error))
    return statuses


def backend_holding(data: Any) -> Backend:
    """The backend of the library and device that `data` lives on; NumPy for any host data."""
    if isinstance(data, np.ndarray):
        return _create("numpy")
    if is_dask(data):
        return backend_holding(getattr(data, "_meta", None))
    if not is_array(data):
        owner = sparse_library(data)
        return _package(owner).holding(data.data) if owner else _create("numpy")
    xp = array_api_compat.array_namespace(data)
    library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
    if find_spec(_PREFIX + library) is None:
        return Backend(library, xp, array_api_compat.device(data))
    backend: Backend = _package(library).holding(data)
    return backend


def on_host(ops: Backend) -> Backend:
    """NumPy with the same choice of kernels, for the steps that always run on the host."""
    return _with_kernels(_create("numpy"), ops.kernels)


def is_array(data: object) -> bool:
    """Whether `data` is a dense array of some array API library."""
    return isinstance(data, np.ndarray) or array_api_compat.is_array_api_obj(data)


def is_dask(data: object) -> bool:
    """Whether `data` is a Dask array, table or bag."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def sparse_library(data: object) -> str | None:
    """The backend's name if `data` is a sparse matrix on a device."""
    module = type(data).__module__
    return next((name for name, home in _SPARSE_MODULES.items() if module.startswith(home)), None)


@cache
def _create(name_and_device: str) -> Backend:
    name, _, device = name_and_device.partition(":")
    backend: Backend = _package(name).create(device or None)
    return backend


def _package(name: str) -> ModuleType:
    if not name.isidentifier() or find_spec(_PREFIX + name) is None:
        raise BackendError(f"Unknown backend {name!r}; choose from {', '.join(_installed())}.")
    return import_module(_PREFIX + name)


def _installed() -> list[str]:
    packages = {module.name for module in pkgutil.iter_modules() if module.ispkg}
    names = (name.removeprefix(_PREFIX) for name in packages if name.startswith(_PREFIX))
    return sorted(names, key=lambda name: (name != "numpy", name))


@cache
def _with_kernels(backend: Backend, choice: Any) -> Backend:
    if choice not in get_args(KernelChoice.__value__):
        raise BackendError(f"TENALGOS_KERNELS={choice!r} is not one of auto, portable and fused.")
    return replace(backend, kernels=choice)
