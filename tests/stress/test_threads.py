"""Threads, processes and Ctrl-C."""

import atexit
import os
import signal
import threading
import time
from dataclasses import replace

import joblib
import numpy as np
import pytest

import tenalgos as ta
from tenalgos_numpy import threads
from tests.stress import trials
from tests.stress.child import in_child, interrupts
from tests.stress.jobs import JOBS, rows


@pytest.mark.parametrize("name", JOBS)
def test_threads_on_several_backends_share_a_model(name):
    backends = [replace(ta.get_backend("numpy"), kernels=kind) for kind in ("fused", "portable")]
    trials.share_a_model(name, 200, backends + ["jax"] * (name in ("knn", "bayes", "svm")))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process_uses_a_model_and_fits_again(method):
    in_child(trials.use_in_processes, method, dict.fromkeys(JOBS, 300), TENALGOS_KERNELS="fused")


def test_joblib_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(trials.threads_at_work)() for _ in range(2))
    assert sum(counts) <= max(joblib.cpu_count(), 2)


def count_at_exit():
    atexit.register(lambda: print(threads.run(abs, range(-3, 0))))
    threads.run(abs, range(9))
    raise SystemExit


def test_work_goes_on_where_no_thread_can_start():
    assert in_child(count_at_exit, OMP_NUM_THREADS="4") == [3, 2, 1]


def test_ctrl_c_stops_the_helpers_before_it_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both, stopped = threading.Barrier(2), []

    def task(_):
        both.wait(60)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        try:
            for _ in threads.steps(slice(0, 6000), work_per_item=2**40):
                time.sleep(0.01)
        except BaseException:
            stopped.append(True)
            raise

    with pytest.raises(KeyboardInterrupt):
        threads.run(task, range(9))
    assert stopped == [True]


def test_ctrl_c_abandons_a_call_and_is_not_raised_inside_it():
    ended = threading.Event()

    def compile_slowly():
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)
        try:
            while True:
                threads.stop_if_abandoned()
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                ended.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threads.uninterrupted(compile_slowly)
    signal.signal(signal.SIGINT, before)
    assert ended.wait(60)


def test_ctrl_c_does_not_wait_for_a_helper_that_compiles(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    compiling, answered, ended = threading.Event(), threading.Event(), threading.Event()

    def one_long_pass():
        compiling.set()
        answered.wait(30)
        ended.set()

    def task(_):
        if threading.current_thread() is not threading.main_thread():
            return threads.uninterrupted(one_long_pass)
        compiling.wait(30)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.run(task, range(2))
    assert compiling.is_set()
    assert not ended.is_set()
    answered.set()


def test_kernels_compile_after_ctrl_c_in_the_compiler(tmp_path):
    cold = {"NUMBA_CACHE_DIR": str(tmp_path), "TENALGOS_KERNELS": "fused"}
    _, found = interrupts([0.05, 0.2, 0.3, 0.4], trials.interrupt_jobs, ["pagerank"], **cold)
    np.testing.assert_allclose(found["pagerank"], JOBS["pagerank"].run(*rows(2000)))
