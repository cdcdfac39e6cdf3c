"""Leaks, and a cap on the process's memory."""

import gc
import sys
import weakref

import pytest

import tenalgos as ta
from tests.stress import trials
from tests.stress.child import in_child
from tests.stress.jobs import JOBS, rows


@pytest.mark.parametrize("name", JOBS)
def test_nothing_outlives_a_model(name, numpy_ops):
    with ta.use_backend(numpy_ops):
        JOBS[name].run(*rows(300))
        X, y = rows(300)
        gc.disable()  # large arrays must not wait for the collector
        try:
            JOBS[name].run(X, y)
            inputs = weakref.ref(X), weakref.ref(y)
            del X, y
            assert [held() is None for held in inputs] == [True, True]
        finally:
            gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the cap")
def test_a_memory_cap_gives_a_result_or_a_memory_error():
    sizes = {name: 300 if name == "svm" else 40_000 for name in JOBS}
    endings = in_child(trials.under_caps, sizes, [0, 20])
    assert {ending for each in endings.values() for ending in each} == {"done", "refused"}, endings
