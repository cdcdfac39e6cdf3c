"""Leaks, and a cap on the process's memory."""

import gc
import sys
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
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


@pytest.mark.parametrize("name", ["kmeans", "knn", "mixture", "bayes", "cart", "svm", "linear_svm"])
def test_a_single_pass_keeps_no_copy_of_converted_rows(name):
    job, X = JOBS[name], np.ones((2**15, 64), np.float32, order="F")
    with ta.use_backend(replace(ta.get_backend("numpy"), kernels="fused", block_bytes=2**20)):
        model = job.train(*rows(200, 64))
        job.answer(model, X[: 2**13])
        tracemalloc.start()
        job.answer(model, X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the cap")
def test_a_memory_cap_gives_a_result_or_a_memory_error():
    sizes = {name: 300 if name == "svm" else 40_000 for name in JOBS}
    endings = in_child(trials.under_caps, sizes, [0, 20])
    assert {ending for each in endings.values() for ending in each} == {"done", "refused"}, endings
