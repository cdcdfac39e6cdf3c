"""What the tests do to the jobs at a small size, and `benchmarks.stress` at a large one."""

import multiprocessing
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import tenalgos as ta
from tenalgos_numpy import threads
from tests.stress.child import until_interrupted
from tests.stress.jobs import JOBS, rows

N_THREADS = 8


def share_a_model(name, n_rows, backends):
    """Threads on their own backends use one new model, and then fit theirs, all at once."""
    job, (X, y), together = JOBS[name], rows(n_rows), threading.Barrier(N_THREADS)
    shared, twin = job.train(X, y), job.train(X, y)

    def answers(backend, model):
        with ta.use_backend(backend):
            return *(job.answer(model, X[start:]) for start in (0, n_rows // 2)), job.run(X, y)

    def at_once(backend):
        together.wait(60)
        return answers(backend, shared)

    alone = [answers(backend, twin) for backend in backends]
    with ThreadPoolExecutor(N_THREADS) as pool:
        found = list(pool.map(at_once, islice(cycle(backends), N_THREADS)))
    for own, expected in zip(found, cycle(alone)):
        np.testing.assert_equal(own, expected)


def use_and_refit(name, model, n_rows):
    X, y = rows(n_rows)
    return JOBS[name].answer(model, X), JOBS[name].run(X, y)


def use_in_processes(method, sizes):
    """Fit here, and then use the models and fit again in a process started by `method`."""
    tasks = [(name, JOBS[name].train(*rows(n_rows)), n_rows) for name, n_rows in sizes.items()]
    expected = [use_and_refit(*task) for task in tasks]
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_equal(pool.starmap_async(use_and_refit, tasks).get(600), expected)


def threads_at_work():
    """How many share a call of many tasks."""
    idle = threading.Event()
    return len(set(threads.run(lambda _: idle.wait(0.002) or threading.get_ident(), range(64))))


def import_everything():
    for name in ta.__all__:
        getattr(ta, name)
    import_module("tenalgos_numpy.fused")


def interrupt_jobs(n_times, names):
    """Each job's answer, after Ctrl-C in one job after another."""
    import_everything()
    data = rows(2000)
    for name in islice(cycle(names), n_times):
        until_interrupted(partial(JOBS[name].run, *data))
    return {name: JOBS[name].run(*data).tolist() for name in names}


def memory_bytes(field):
    """Such as "VmRSS" or "VmSize", on Linux."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def cap_memory(spare_bytes):
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes("VmSize") + spare_bytes,) * 2)


def under_caps(sizes, spare_mebibytes):
    """How each job ends in a process that may grow by only so much: "done", "refused" or worse."""
    import_everything()

    def ending(job, data, spare):
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(60)
                cap_memory(spare * 2**20)
                job.run(*data)
                status = 0
            except MemoryError:
                status = 12
            except BaseException as error:
                os.write(2, f"{error!r}\n".encode())
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: "done", 12: "refused"}.get(status, f"status {status}")

    data = {name: rows(n_rows) for name, n_rows in sizes.items()}
    return {
        name: [ending(JOBS[name], data[name], spare) for spare in spare_mebibytes] for name in sizes
    }
