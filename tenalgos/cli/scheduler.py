"""The connection to a Dask cluster, with one line for each thing that can be wrong with it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tenalgos.core.text import listing

_PATIENCE = 3  # seconds, for the scheduler to answer and for a first worker to join it
_ADDRESS = r"((tcp|tls|wss?|ucxx?)://)?([\w.-]+|\[[\da-fA-F:.]+\]):(?P<port>[0-9]{1,5})/?"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client, which is Dask's default inside the block."""
    found = re.fullmatch(_ADDRESS, address := address.strip())
    if not found or not 0 < int(found["port"]) < 2**16:
        raise ValueError(f"--scheduler {address!r} is no address; give one like tcp://host:8786")
    try:
        distributed, _ = map(import_module, ("distributed", "dask.dataframe"))
    except ImportError as error:
        raise ValueError('--scheduler needs Dask; pip install "tenalgos[dask]"') from error
    try:
        client = distributed.Client(address.removesuffix("/"), timeout=_PATIENCE)
    except (OSError, RuntimeError) as error:
        raise ConnectionError(
            f"no Dask scheduler answers at {address}; start it, or check the host and the port"
        ) from error
    with client:
        _check_workers(client, address)
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ConnectionError(f"the cluster at {address} gave up the work: {error}") from error


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError as error:
        raise ConnectionError(
            f"the scheduler at {address} has no workers; start some with: dask worker {address}"
        ) from error
    if lacking := _failing(client, find_spec, "tenalgos"):
        raise ValueError(f"tenalgos is not installed on the workers {lacking}; install it there")


def check_visible(client: Any, file: str) -> None:
    path = os.fspath(Path(file).absolute())
    if blind := _failing(client, os.access, path, os.R_OK):
        raise ValueError(
            f"the workers {blind} cannot see {path}; put it on a disk that all machines share, "
            "under the same path"
        )


def _failing(client: Any, test: Any, *arguments: Any) -> str:
    results = client.run(lambda: bool(test(*arguments)))
    return listing(sorted(worker for worker, has_passed in results.items() if not has_passed))
