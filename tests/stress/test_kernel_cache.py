"""Machine code on disk: folders that cannot be written, damaged files, and bounds checks."""

import numba
import numpy as np
import pytest

from tenalgos_numpy import cache, simd
from tenalgos_numpy.jit import compiled, inline


def total(values):
    return values[0] + values[1]


def compiles(dtype=np.float64):
    """Whether a new process would have to."""
    kernel = compiled(total)
    assert kernel(np.array([1, 2], dtype)) == 3
    return bool(kernel.stats.cache_misses)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


@pytest.fixture
def checking_bounds(folder, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    numba.core.config.reload_config()


def test_each_signature_has_a_file_of_its_own(folder):
    assert [compiles(dtype) for dtype in ("f4", "f8", "f4", "f8")] == [True, True, False, False]
    assert len(list(folder.rglob("*.*"))) == 2


def test_a_damaged_file_is_replaced(folder):
    compiles()
    (path,) = folder.rglob("*.nbc")
    for length in 100, 0:
        path.write_bytes(path.read_bytes()[:length])
        assert [compiles(), compiles()] == [True, False]


def test_a_cache_that_takes_no_more_is_still_read(folder, monkeypatch):
    def refuse(path):
        raise PermissionError(path)

    compiles("f4")
    monkeypatch.setattr(cache, "replacing", refuse)
    assert [compiles(dtype) for dtype in ("f4", "f8", "f8")] == [False, True, True]


def test_checked_code_is_kept_apart(folder, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    numba.core.config.reload_config()
    compiles()
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    numba.core.config.reload_config()
    with pytest.raises(IndexError):
        compiled(total)(np.ones(9)[:1])


@inline
def cell(cells, at):
    return cells[at]


LANES = simd.register_lanes("float64")
ACCESSES = {
    "cell": (lambda cells, ids, at, like: cell(cells, at), 1),
    "load": (lambda cells, ids, at, like: simd.lane_sum(simd.load(cells, at, like)), LANES),
    "load_part": (lambda cells, ids, at, like: simd.lane_sum(simd.load_part(cells, at, like)), 1),
    "store": (lambda cells, ids, at, like: simd.store(cells, at, like), LANES),
    "store_part": (lambda cells, ids, at, like: simd.store_part(cells, at, like), 1),
    "take": (lambda cells, ids, at, like: simd.lane_sum(simd.take(cells, ids, at, like)), LANES),
    "put": (lambda cells, ids, at, like: simd.put(cells, ids, at, like), LANES),
}


@pytest.mark.parametrize("name", ACCESSES)
def test_bounds_checks_catch_one_cell_too_far(name, checking_bounds):
    access, reach = inline(ACCESSES[name][0]), ACCESSES[name][1]
    kernel = compiled(lambda cells, ids, at: access(cells, ids, at, simd.register_zeros(cells)))
    cells, ids = np.zeros(200)[:100], np.arange(200, dtype=np.int32)
    kernel(cells, ids, 100 - reach)
    with pytest.raises(IndexError):
        kernel(cells, ids, 101 - reach)
