"""Test your own GPU code on a machine that has none: `pytest examples/test_without_a_gpu.py`.

Results come back in the input's library and on its device. array-api-strict has pretend devices
that, like a card, refuse to mix with host arrays, so it finds the lines that would fail on one.
"""

import array_api_strict
import numpy as np
import pytest

import tenalgos as ta

ROWS = np.float32([[0, 0], [0, 1], [1, 0], [1, 1], [9, 9]])
PRETEND_CARD = array_api_strict.Device("device1")


def strangest(X):
    """The code under test: the row that is farthest from its nearest other row."""
    distances, _ = ta.NearestNeighbors(n_neighbors=1).fit(X).kneighbors()
    return int(X.__array_namespace__().argmax(distances[:, 0]))


def strangest_on_the_host_only(X):
    distances, _ = ta.NearestNeighbors(n_neighbors=1).fit(X).kneighbors()
    return int(np.argmax(np.asarray(distances)))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_the_answer_is_the_same_on_each_backend(backend):
    with ta.use_backend(backend):
        assert strangest(ROWS) == 4


def test_it_works_on_another_device():
    assert strangest(array_api_strict.asarray(ROWS, device=PRETEND_CARD)) == 4


def test_it_works_without_float64():
    device = array_api_strict.Device("no_float64")
    assert strangest(array_api_strict.asarray(ROWS, device=device)) == 4


def test_a_hidden_copy_to_the_host_is_caught():
    with pytest.raises((RuntimeError, BufferError, ValueError)):
        strangest_on_the_host_only(array_api_strict.asarray(ROWS, device=PRETEND_CARD))
