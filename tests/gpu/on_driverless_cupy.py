"""The backend on the real CuPy. `test_real_cupy.py` runs this file in a process of its own."""

from .driverless import CUDA, cupy, on_host  # isort: skip

import ctypes
import pickle
import subprocess
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pytest
from cupyx.scipy import sparse
from sklearn.base import clone
from triton import knobs

import tenalgos as ta
from tenalgos.conformance import CASES
from tenalgos.core.backend import leafwise
from tenalgos.kernels.distance import all_keys
from tenalgos_cupy import launcher
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.fused import FUSED

from .interpreter import interpret

OPS = ta.get_backend("cupy:1")  # which is not the current card
LIGHT = {name: case for name, case in reversed(CASES.items()) if not case.heavy}
FAMILIES = {name.partition(":")[0]: name for name in LIGHT}
FIRST_OF_KERNEL = {kernel: name for name, case in LIGHT.items() for kernel in case.kernels}

y = np.arange(24) % 3
X = np.random.default_rng(0).poisson(1 + y[:, None] * [2, 0, 4]) + np.arange(24)[:, None] / 100
MODELS = [
    ta.KMeans(3, random_state=0),
    ta.KNeighborsClassifier(metric_params={"w": [1, 2, 3]}),
    ta.KNeighborsRegressor(metric="cosine", weights=np.exp),
    ta.GaussianMixture(2, max_iter=2, tol=1e9, random_state=0),
    ta.GaussianNB(),
    ta.MultinomialNB(),
    ta.MixedNB(),
    ta.DecisionTreeClassifier(max_depth=2),
    ta.C45Classifier(),
    ta.AdaBoostClassifier(n_estimators=2, random_state=0),
    ta.SVC(),
    ta.LinearSVC(),
]


@dataclass(frozen=True)
class Interpreted(CupyBackend):
    outputs: list = field(default_factory=list, compare=False)

    def output(self, shape, dtype):
        self.outputs.append(super().output(shape, dtype))
        return self.outputs[-1]

    def launch(self, program, count, *arguments, warps, stages=1, vector_loads=False, **constants):
        views = {}

        def view(value):
            if value is not None:
                launcher._typed(value)
            if isinstance(value, cupy.ndarray | np.ndarray):
                assert value.device == cupy.cuda.Device() == self.device
            return views.setdefault(id(value), on_host(value))

        outputs, self.outputs[:] = list(map(view, self.outputs)), []
        interpret(program, count, leafwise(view, arguments), constants, outputs)


def on_card(array, number=1):
    with cupy.cuda.Device(number):
        return cupy.asarray(array)


def expect_on_card(actual, expected, number=1):
    assert actual.device.id == number
    np.testing.assert_allclose(actual.get(), expected)


@pytest.fixture(autouse=True)
def _no_gate(monkeypatch):
    monkeypatch.setenv("TENALGOS_KERNELS", "portable")


@pytest.mark.parametrize("name", [*FAMILIES.values(), "sparse_kmeans_is_exact:cosine"])
def test_portable_kernels(name):
    CASES[name].run(replace(OPS, kernels="portable"))


@pytest.mark.parametrize("name", sorted({FIRST_OF_KERNEL[kernel.__name__] for kernel in FUSED}))
def test_fused_kernels(name):
    settings = {each.name: getattr(OPS, each.name) for each in fields(OPS)}
    CASES[name].run(Interpreted(**settings | {"kernels": "fused"}))


@pytest.mark.parametrize("backend", [None, "numpy", "cupy:0"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_input_may_be_on_any_card(model, backend):
    expected = clone(model).fit(X, y).predict(X)
    fitted = clone(model).set_params(backend=backend).fit(on_card(X), on_card(y))
    for number in (0, 1):
        expect_on_card(fitted.predict(on_card(X, number)), expected, number)
    np.testing.assert_allclose(fitted.predict(X), expected)
    assert b"cupy._core" not in pickle.dumps(fitted)


@pytest.mark.parametrize("backend", [None, "numpy", "cupy:0"])
@pytest.mark.parametrize("function", [ta.pairwise_distances, ta.gaussian_log_likelihood])
@pytest.mark.parametrize("cards", [(0, 1), (1, 0)])
def test_the_arguments_of_a_function_may_be_on_two_cards(function, backend, cards):
    batches = np.asfortranarray(X.reshape(2, 12, 3))  # which cannot be stacked without a copy
    others = [batches] * (1 if function is ta.pairwise_distances else 2)
    found = function(
        on_card(batches, cards[0]), *(on_card(a + 1, cards[1]) for a in others), backend=backend
    )
    expect_on_card(found, function(batches, *(a + 1 for a in others)), cards[0])


@pytest.mark.parametrize("model", [ta.MultinomialNB(), ta.KMeans(3, random_state=0)])
def test_sparse_input(model):
    parts = X.ravel(), np.int32(np.arange(X.size) % 3), np.int32(np.arange(25) * 3)
    with cupy.cuda.Device(1):
        matrix = sparse.csr_matrix(tuple(map(on_card, parts)), X.shape)
    expect_on_card(clone(model).fit(matrix, y).predict(matrix), model.fit(X, y).predict(X))


def test_a_launch_as_the_driver_sees_it(monkeypatch):
    cubins, launches = [], []
    kinds = [ctypes.c_uint64] * 3 + [ctypes.c_int32] * 3 + [ctypes.c_uint64] * 2

    def record(*arguments):
        places = (ctypes.c_void_p * len(kinds)).from_address(arguments[9])
        values = [kind.from_address(at).value for kind, at in zip(kinds, places, strict=True)]
        launches.append((arguments[1:7], arguments[8], values))

    left, right = on_card(np.ones((130, 3))), on_card(np.ones((70, 3)))
    monkeypatch.setitem(CUDA, "moduleLoad", lambda path: cubins.append(path) or 0)
    monkeypatch.setitem(CUDA, "launchKernel", record)
    monkeypatch.setitem(CUDA, "streamCreateWithPriority", lambda *flags: 1234)
    ops = replace(OPS, kernels="fused")
    with ops.scope(), cupy.cuda.Stream(non_blocking=True):
        keys = all_keys(ops, left, right, p=2)
        assert all_keys(ops, left[:0], right, p=2).shape == (0, 70)
    pointers = [array.data.ptr for array in (keys, left, right)]
    assert launches == [((6, 1, 1, 256, 1, 1), 1234, [*pointers, 130, 70, 3, 0, 0])]
    dump = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-elf", *cubins], text=True)
    assert "toolkit=12" in dump, "This driver cannot load what CUDA 13 assembles."
