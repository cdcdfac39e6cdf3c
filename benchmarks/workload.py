"""What an algorithm's benchmark file declares."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

type Arrays = tuple[Any, ...]


class Peer(NamedTuple):
    """Another library's way to do the job."""

    module: str  # it runs only if this is installed
    library: str  # whose arrays it takes: "numpy", "cupy", "jax" or "torch"
    run: Callable[..., Any]

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


class SelfTimed(NamedTuple):
    """What a peer returns if it runs in another process, whose start is not part of the job."""

    seconds: float
    answer: Any


class Workload(NamedTuple):
    name: str
    suite: str
    target: float | None  # the ratio to reach over the fastest peer
    make: Callable[[], Arrays]
    ours: Callable[..., Any]  # (backend, *arrays)
    peers: Mapping[str, Mapping[str, Peer]]  # for each suite's backend
    check: Callable[..., None]  # (our answer, the peers' answers, *arrays); raises if ours is wrong
    flops: float = 0  # of the textbook method, where that is fixed
    passes: int = 1  # over the input


def noise(*shape: int, dtype: str = "float32", seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.dtype(dtype))


def blobs(n: int, d: int, k: int, sd: float) -> Any:
    """float32 rows about k centres that are uniform from -10 to 10."""
    from sklearn.datasets import make_blobs

    return make_blobs(n, d, centers=k, cluster_std=sd, random_state=0)[0].astype("float32")


def place(library: str, arrays: Arrays) -> Arrays:
    """Host arrays as arrays of `library`, on its GPU if it has one. Other input stays as it is."""
    if library == "numpy" or not isinstance(arrays[0], np.ndarray):
        return arrays
    if library == "torch":
        torch = import_module("torch")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return finished(tuple(torch.from_numpy(array).to(device) for array in arrays))
    xp = import_module("jax.numpy" if library == "jax" else library)
    return finished(tuple(xp.asarray(array) for array in arrays))


def full_precision() -> str:
    """For the products of a JAX peer. A CPU's default is float32, and asking for more slows it."""
    return "default" if import_module("jax").default_backend() == "cpu" else "highest"


def finished(result: Any) -> Any:
    """`result`, once the device has computed it."""
    for array in result if isinstance(result, tuple) else [result]:
        library = type(array).__module__.partition(".")[0]
        if library == "jaxlib":
            array.block_until_ready()
        elif library == "cupy":
            array.device.synchronize()
        elif library == "torch" and array.is_cuda:
            import_module("torch").cuda.synchronize()
    return result


def squared_distances(queries: Any, X: Any) -> Any:
    """(m, n) in float64 by differences."""
    from scipy.spatial.distance import cdist

    chunks = np.array_split(X, X.size // 2**24 + 1)
    return np.hstack([cdist(queries, chunk, "sqeuclidean") for chunk in chunks])
