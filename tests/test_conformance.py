"""The conformance cases on each backend that the run names."""

from functools import cache

import array_api_strict
import pytest

from tenalgos import conformance
from tenalgos.core.backend import KERNELS
from tenalgos.core.selection import backend_holding


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", metafunc.config.getoption("backends").split(","))


@cache
def passes_on_numpy(name):
    for ops in conformance.variants("numpy"):
        conformance.CASES[name].run(ops)
    return True


@pytest.mark.parametrize("name", conformance.CASES)
def test_case(name, backend):
    assert passes_on_numpy(name)  # a result on any other backend counts only after this
    if backend.startswith("strict:"):
        if name == "svc_ends_by_default":
            pytest.skip("Its thousands of steps take minutes there; test_svm.py has a small one.")
        device = array_api_strict.Device(backend.removeprefix("strict:"))
        with array_api_strict.ArrayAPIStrictFlags(
            boolean_indexing=False, data_dependent_shapes=False
        ):
            conformance.CASES[name].run(backend_holding(array_api_strict.asarray(0, device=device)))
    elif backend != "numpy":
        for ops in conformance.variants(backend):
            conformance.CASES[name].run(ops)


def test_every_kernel_has_a_case():
    assert {name for case in conformance.CASES.values() for name in case.kernels} == set(KERNELS)
