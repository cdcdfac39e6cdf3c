"""Machine code on disk, in one file for each kernel and signature.

Numba's own cache does not serve: it misses changes to the files that a kernel draws on, reads no
folder that it cannot write, fails on a full disk, and numbers its files through an index, so that
two processes which compile at once can leave one signature's code under the other's name.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from tenalgos.io.writing import replacing
from tenalgos.kernels import criteria

_PACKAGE = Path(__file__).parent
# The criteria of trees are compiled from their portable definitions.
_FILES = [*sorted(_PACKAGE.rglob("*.py")), Path(criteria.__file__)]
_VERSION = sha256(b"".join(path.read_bytes() for path in _FILES)).hexdigest()[:8]


class KernelCache(NullCache):  # type: ignore[misc]
    """Reads from any of the folders, and writes to the first that takes the file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            try:
                parts = pickle.loads(path.read_bytes())
            except (OSError, EOFError, pickle.UnpicklingError):
                continue
            context.refresh()
            return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "An address is valid in one process only."
        for path in self._paths(signature, result.codegen):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as draft:
                    draft.write_bytes(dumps(result._reduce()))
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        compiler = sys.implementation.cache_tag, numba.__version__, bool(numba.config.BOUNDSCHECK)
        variant = sha256(repr((signature, codegen.magic_tuple(), compiler)).encode()).hexdigest()
        chosen = numba.config.CACHE_DIR
        folders = [chosen] if chosen else [_PACKAGE / "__pycache__", user_cache_dir("numba", False)]
        name = f"{self._name}.{variant[:16]}.nbc"
        return [Path(folder, f"tenalgos-{_VERSION}", name) for folder in folders]
