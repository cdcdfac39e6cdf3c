"""The file: arrays in safetensors, one JSON document in its metadata, and a checksum of both."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tenalgos.core.backend import HostArray
from tenalgos.io.writing import replacing

VERSION = 1
_KEY, _CHECKSUM = "tenalgos", "checksum"
_FOREIGN = "it is not a model file; `tenalgos.save` and `--save` write those"


def write(path: str | os.PathLike[str], model: Any, arrays: Mapping[str, HostArray]) -> None:
    """The arrays must be C-ordered, since safetensors copies their memory as it lies."""
    document = {"version": VERSION, "model": model}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    with replacing(path) as draft:
        try:
            save_file({**arrays, _CHECKSUM: _checksum(text, arrays)}, draft, {_KEY: text})
        except SafetensorError as error:
            raise OSError(f"{path} cannot be written ({error}).") from error


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, HostArray]]:
    """The model's JSON and its arrays, if they are as they were written."""
    with Path(path).open("rb") as file:
        looks_ours = f'"{_KEY}"'.encode() in file.read(64)
    try:
        with safe_open(path, framework="np") as tensors:
            if (text := (tensors.metadata() or {}).get(_KEY)) is None:
                raise ValueError(_FOREIGN)
            model, names = _model_in(text), tensors.keys()
            arrays = {name: tensors.get_tensor(name) for name in names}
    except (SafetensorError, TypeError, AttributeError) as error:  # or of a type that NumPy lacks
        cause = f"it is cut short or damaged ({error})" if looks_ours else _FOREIGN
        raise ValueError(cause) from error
    if not np.array_equal(arrays.pop(_CHECKSUM, []), _checksum(text, arrays)):
        raise ValueError("it is damaged (its checksum does not match)")
    return model, arrays


def _model_in(text: str) -> Any:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is damaged (its description is not JSON: {error})") from error
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"it has format version {version}, and this release reads up to {VERSION}; "
                "upgrade tenalgos"
            )
        case {"version": 1, "model": model}:
            return model
    raise ValueError("it is damaged (its description lacks a version or a model)")


def _checksum(text: str, arrays: Mapping[str, HostArray]) -> HostArray:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return np.frombuffer(digest.digest(), np.uint8)
