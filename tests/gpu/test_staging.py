"""Sending blocks to the card, against a mock whose streams do their work as late as they may."""

from dataclasses import dataclass

import numpy as np
import pytest

import tenalgos as ta
from tenalgos.core.memory import limited_to
from tenalgos_cupy import create, staging

from .stand_in import StandIn, stand_in

FLOAT32 = np.dtype(np.float32)
ROWS = np.arange(70, dtype=">i2").reshape(10, 7).T


@pytest.fixture(autouse=True)
def _pieces_of_two_rows(monkeypatch):
    monkeypatch.setattr(staging, "_PIECE_BYTES", 80)


def test_a_buffer_is_refilled_only_after_it_was_sent(cupy):
    block = create("1").receiver(ROWS.shape, FLOAT32)(ROWS)
    np.testing.assert_array_equal(block, ROWS)
    assert cupy.pinned == [80, 80]
    assert cupy.log == [
        "send buffer 0",
        "send buffer 1",
        "host waits for copy 2",
        "send buffer 0",
        "host waits for copy 3",
        "send buffer 1",
        "host waits for copy",
    ]


def test_a_copy_waits_for_earlier_kernels_and_not_for_later_ones(cupy):
    memory, seen = cupy.empty(ROWS.shape, FLOAT32), []
    memory[:], cupy.empty = -1, lambda *_: memory  # the pool hands out what a kernel still reads
    cupy.cuda.get_current_stream().enqueue(lambda: seen.append(memory.max()))
    receive = create("0").receiver(ROWS.shape, FLOAT32)
    cupy.cuda.get_current_stream().enqueue(lambda: seen.append("the present block's kernel"))
    np.testing.assert_array_equal(receive(ROWS), ROWS)
    assert seen == [-1]


def test_free_memory_includes_the_pool_and_heeds_its_limit(cupy):
    assert [create(card).free_bytes() for card in "01"] == [82 * 10**9, 5 * 10**9]
    cupy.pool.limit = 4 * 10**9
    assert create("0").free_bytes() == 10**9


@dataclass(frozen=True)
class Sending(StandIn):
    has_own_memory = True


def test_a_fit_sends_what_the_card_cannot_keep_on_every_pass(cupy, monkeypatch):
    monkeypatch.setattr(staging, "_PIECE_BYTES", 2**24)
    X = np.random.default_rng(0).integers(0, 100, (4000, 16))
    options = {"n_clusters": 3, "init": X[:3], "max_iter": 5, "tol": 0}
    with limited_to(X.nbytes):
        model = ta.KMeans(**options, backend=stand_in(kernels="portable", kind=Sending)).fit(X)
    np.testing.assert_array_equal(model.labels_, ta.KMeans(**options).fit(X).labels_)
    n_blocks, n_later_passes = 18, 7
    sent_again = (cupy.log.count("host waits for copy") - n_blocks) / n_later_passes
    assert sent_again == pytest.approx(n_blocks / 2, abs=2)  # half the limit is left for copies
