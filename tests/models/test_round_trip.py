"""A loaded model is the one that was saved."""

import copy
import datetime
import json
from decimal import Decimal

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import tenalgos as ta
from tenalgos.core.backend import BackendError
from tenalgos.core.selection import backend_holding
from tenalgos.core.transfer import to_host
from tests.models.samples import (
    COUNTS,
    FRAME,
    MAIL,
    SAMPLES,
    TABLE,
    TARGET,
    X,
    fitted,
    plain,
    seen_of,
    y,
)

CLASSIFIERS = {
    type(model): model for model, _, _ in SAMPLES.values() if hasattr(model, "_accuracy")
}
LABELS = {
    "text": np.array(['a\n"b"', "日本語", "\udc80"], "U9"),
    "bytes": np.array([b"a", b"\xff\x00b", b""]),
    "text objects": np.array(["a", "b", "1"], object),
    "huge objects": np.array([1, 2**70, -1], object),
    "numpy objects": np.array([np.str_("a"), np.str_("b"), np.str_("c")], object),
    "int8": np.array([-128, 0, 127], np.int8),
    "uint64": np.array([0, 2**64 - 2, 2**64 - 1], np.uint64),
    "float32": np.array([-1, 0, 7], np.float32),
    "bool": np.array([False, True, True]),
    "bool objects": np.array([False, True, True], object),
    "days": np.array(["2020-01-01", "1969-07-20", "2000-02-29"], "M8[D]"),
}


def assert_same(loaded, model, rows):
    # As text, since 1 == 1.0 == True.
    assert json.dumps(seen_of(loaded, rows), indent=0) == json.dumps(seen_of(model, rows), indent=0)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_attribute_and_answer_is_kept(name, reloaded):
    assert_same(reloaded(fitted(name)), fitted(name), SAMPLES[name][1])


@pytest.mark.parametrize("name", SAMPLES)
def test_saving_a_loaded_model_gives_the_same_bytes(name, reloaded, path):
    loaded, first = reloaded(fitted(name)), path.read_bytes()
    ta.save(loaded, path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("labels", LABELS)
def test_labels_keep_their_values_and_types(labels, reloaded):
    for kind in CLASSIFIERS:
        model = kind(n_estimators=2) if kind is ta.AdaBoostClassifier else kind()
        loaded = reloaded(model.fit(COUNTS, LABELS[labels][y]))
        assert loaded.classes_.dtype == LABELS[labels].dtype
        assert repr(loaded.predict(COUNTS).tolist()) == repr(model.predict(COUNTS).tolist())


@pytest.mark.parametrize("model", [ta.MixedNB(), ta.DecisionTreeClassifier(), ta.C45Classifier()])
@pytest.mark.parametrize(
    "values",
    [
        pd.cut([1, 5, 9], [0, 2.5, 6, np.inf]),
        pd.date_range("2021-03-27", periods=3, tz="Europe/Oslo"),
        pd.to_timedelta([1, 60, -(10**15)]),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.time(hour) for hour in (1, 2, 3)],
        [Decimal("1.10"), Decimal(2), Decimal("-3e9")],
        [b"a", b"b", b"\xff"],
        [0.1, -np.inf, 3.0],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_categories_and_column_names_of_any_type(model, values, reloaded):
    table = pd.DataFrame({("kind", 1): pd.Series(values).take(y).array, ("size", 2): X[:, 0]})
    model = clone(model).set_params(categorical_features=[0]).fit(table, y)
    assert_same(loaded := reloaded(model), model, table)
    assert loaded.score(table, y) == 1


@pytest.mark.parametrize(
    "model",
    [
        ta.KMeans(np.int8(2), init=np.asfortranarray(X)[::-12], tol=np.float32(0.1)),
        ta.KMeans(2, init=sparse.csr_array(X[:2]), tol=np.inf),
        ta.KMeans(2, init=X[:2].astype(">f8").tolist()),
        ta.GaussianMixture(2, weights_init=(0.5, 0.5), random_state=np.random.RandomState(1)),
        ta.GaussianMixture(random_state=np.random.RandomState(np.random.PCG64(1))),
        *(
            ta.GaussianMixture(2, random_state=np.random.Generator(getattr(np.random, name)(1)))
            for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
        ),
        ta.LinearSVC(class_weight={np.int64(0): 2, 1.0: 0.5, 2: np.float64(3)}),
        ta.MixedNB(categorical_features={0, 2}),
        ta.SVC(C=np.inf, gamma=5),
        ta.SVR(epsilon=100),
        ta.DecisionTreeRegressor(min_samples_split=99),
        ta.AdaBoostClassifier(ta.DecisionTreeClassifier()),
        ta.AdaBoostClassifier(ta.DecisionTreeClassifier(max_depth=1, class_weight={0: 2})),
        ta.AdaBoostClassifier(ta.AdaBoostClassifier(n_estimators=2), n_estimators=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_parameters_and_odd_fits(model, reloaded):
    model = copy.deepcopy(model).fit(X, y)
    assert_same(reloaded(model), model, X)


def test_pandas_parameters_come_back_as_arrays(reloaded):
    model = ta.MixedNB(categorical_features=FRAME.columns[:1]).fit(FRAME, y)
    assert reloaded(model).categorical_features.tolist() == ["a"]


@pytest.mark.parametrize(
    "name", [name for name in SAMPLES if "_nb" in name and "boost" not in name]
)
def test_partial_fit_goes_on(name, reloaded):
    model, rows, labels = SAMPLES[name]
    model = clone(model).partial_fit(rows[:10], labels[:10], np.unique(labels))
    loaded = reloaded(model)
    for each in model, loaded:
        each.partial_fit(rows[10:], labels[10:])
    assert_same(loaded, model, rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_warm_start_goes_on(kind, reloaded):
    rows = np.column_stack([X, np.ones(24)])  # which needs a rescue
    options = {"covariance_type": kind, "reg_covar": 0, "max_iter": 2, "random_state": 0}
    model = ta.GaussianMixture(2, warm_start=True, **options).fit(rows)
    assert_same(reloaded(model).fit(rows), model.fit(rows), rows)


def test_changes_after_the_fit_are_kept(reloaded):
    kmeans = clone(fitted("kmeans")).fit(FRAME).set_params(metric="cosine", n_clusters=9)
    kmeans.set_output(transform="pandas").cluster_centers_[0] += 1
    assert_same(reloaded(kmeans), kmeans, FRAME)
    for model in (
        ta.KNeighborsRegressor().fit(X, TARGET).set_params(metric="cosine", n_neighbors=2),
        ta.SVC().fit(X, y).set_params(kernel="poly", gamma=7, decision_function_shape="ovo"),
        ta.LinearSVC().fit(X, y).sparsify(),
    ):
        assert_same(reloaded(model), model, X)


def test_a_mixture_built_from_attributes(reloaded):
    model = ta.GaussianMixture(2, covariance_type="spherical")
    model.weights_, model.means_, model.precisions_cholesky_ = [0.5, 0.5], X[:2], [1, 2]
    np.testing.assert_array_equal(reloaded(model).score_samples(X), model.score_samples(X))


def test_rounds_share_their_categories(path):
    table = TABLE.assign(id=pd.Categorical(y, range(20_000)))
    sizes = []
    for n_rounds in 1, 10:
        model = ta.AdaBoostClassifier(n_estimators=n_rounds).fit(table, X[:, 2] > X[:, 1] ** 2)
        ta.save(model, path)
        sizes.append(path.stat().st_size)
    assert len(model) == 10
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.parametrize("name", [name for name in SAMPLES if hasattr(SAMPLES[name][0], "backend")])
def test_fit_on_one_backend_and_load_on_another(name, reloaded, path):
    (model, rows, labels), other = SAMPLES[name], backend_holding(array_api_strict.asarray(0))
    there = reloaded(fitted(name), other)
    back = reloaded(model := clone(model).set_params(backend=other).fit(rows, labels))
    assert (there.backend, back.backend) == (other, None)
    assert b"backend" not in path.read_bytes()
    for loaded, saved in (there, fitted(name)), (back, model):
        np.testing.assert_allclose(scores(loaded, rows), scores(saved, rows), 1e-5, 1e-5)


def test_a_pipeline_gives_the_backend_to_its_estimator(reloaded):
    model = make_pipeline(ta.TableEncoder(label="kind", ignore=["id"]), ta.KMeans(2))
    model.set_output(transform="pandas").fit(MAIL)
    assert_same(loaded := reloaded(model, "numpy"), model, MAIL)
    assert loaded[-1].backend == "numpy"
    pd.testing.assert_series_equal(loaded[0].labels(MAIL), model[0].labels(MAIL))


def scores(model, rows):
    names = "decision_function", "predict_proba", "transform", "predict", "kneighbors"
    result = getattr(model, next(name for name in names if hasattr(model, name)))(rows)
    return to_host(result[0] if isinstance(result, list | tuple) else result)


@pytest.mark.parametrize("model", [ta.KNeighborsClassifier(), ta.CategoricalNB()], ids=repr)
def test_arrays_of_jax_come_back_as_numpy(model, reloaded):
    rows = pytest.importorskip("jax.numpy").asarray(COUNTS, "float32")
    loaded = reloaded(model := clone(model).fit(rows, y))
    assert "jax" not in {type(value).__module__[:3] for value in vars(loaded).values()}
    np.testing.assert_allclose(scores(loaded, to_host(rows)), scores(model, rows), 1e-4, 1e-6)


def test_no_backend_but_numpy_is_needed(monkeypatch, reloaded, path):
    models = [fitted(name) for name in SAMPLES]
    monkeypatch.setenv("TENALGOS_BACKEND", "absent")
    for model in models:
        assert plain(reloaded(model)) == plain(model)
    with pytest.raises(BackendError, match="absent"):
        ta.load(path, backend="absent")
