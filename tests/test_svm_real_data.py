"""SVC and SVR on the public data sets. The objectives are those of scikit-learn 1.9's LIBSVM."""

import os
from pathlib import Path

import pytest
from sklearn.datasets import load_svmlight_file

import tenalgos as ta
from benchmarks.svm import real_data
from tenalgos.conformance.svm_reference import verdict

DATA = Path(os.environ.get("TENALGOS_DATA", "no data"))
pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(not DATA.is_dir(), reason="TENALGOS_DATA names no folder"),
]


def test_a9a_has_the_published_accuracy():
    X, y = load_svmlight_file(DATA / "libsvm/a9a.gz")
    model = ta.SVC(gamma=1 / 123).fit(X, y)
    accuracy = model.score(*load_svmlight_file(DATA / "libsvm/a9a.t.gz", n_features=123))
    assert accuracy == pytest.approx(0.8482, abs=0.0005)
    assert len(model.support_) == pytest.approx(11_950, abs=40)
    found = verdict(model, X, y)
    assert found.violation < 1e-3
    assert found.objective == pytest.approx(11_596.356, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "layout", "model", "objective"),
    [
        ("letter", "float32", ta.SVC(C=10), 63_680.93),
        ("MNIST", "float32", ta.SVC(C=10), 3_517.166),
        ("SMS", "sparse", ta.SVC(), 385.4028),
        ("housing", "float32", ta.SVR(), 6_096.838),
    ],
)
def test_the_optimum_is_libsvms(name, layout, model, objective):
    X, y = real_data(name, layout)
    found = verdict(model.fit(X, y), X, y)
    assert found.violation < 1e-3
    assert found.objective == pytest.approx(objective, rel=1e-4)
