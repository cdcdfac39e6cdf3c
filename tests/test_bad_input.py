"""Each error names its cause and a remedy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import tenalgos as ta

X, y = np.arange(20.0).reshape(10, 2), np.arange(10) % 2


def with_cell(value):
    data = X.copy()
    data[7, 1] = value
    return data


BAD_MATRICES = {
    "NaN at row 7, column 1; replace": with_cell(np.nan),
    "infinity at row 7, column 1; replace": with_cell(-np.inf).astype(np.float32),
    "NaN at row 7": sparse.csr_array(with_cell(np.nan)),
    "NaN at row 7, column 1": pd.DataFrame(with_cell(np.nan)).convert_dtypes(),
    "NaN at row 0, column 1": [[1, None]] * 10,
    "masked .* fill": np.ma.masked_greater(X, 15),
    "is empty.* at least one sample": X[:0],
    "is empty.* at least one feature": X[:, :0],
    "ragged.* the same features": [[1, 2]] * 9 + [[3]],
    "text such as 'a'.* drop": [["a", "b"]] * 10,
    "Column 'town' of X holds text": pd.DataFrame({"x": y, "town": list("abcdefghij")}),
    "dates .* convert": X.astype("datetime64[s]"),
    "must be 2-D.* Reshape": X[:, 0],
    "Complex": X + 1j,
    "largest magnitude .* rescale": X * 1e200,
    "structured array": np.rec.fromarrays(X.T),
}
MODELS = [ta.KMeans(2), ta.NearestNeighbors(), ta.KNeighborsClassifier(), ta.KNeighborsRegressor()]


def use(model, data):
    return model.kneighbors(data) if isinstance(model, ta.NearestNeighbors) else model.predict(data)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("message", BAD_MATRICES)
def test_bad_matrix(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(BAD_MATRICES[message], y)
    with pytest.raises(ValueError, match=message):
        use(model.fit(X, y), BAD_MATRICES[message])


@pytest.mark.parametrize("message", BAD_MATRICES)
def test_bad_matrix_for_pairwise_distances(message):
    with pytest.raises(ValueError, match=message):
        ta.pairwise_distances(BAD_MATRICES[message])


@pytest.mark.parametrize("kind", [type(model) for model in MODELS])
def test_unfitted_wrong_width_and_unknown_backend(kind):
    with pytest.raises(NotFittedError, match="call fit"):
        use(kind(), X)
    with pytest.raises(ValueError, match=r"X has 1 features.* expecting 2.* pass the columns"):
        use(kind().fit(X, y), X[:, :1])
    with pytest.raises(ValueError, match="Unknown backend 'gpu'; choose from numpy, cupy, jax"):
        kind(backend="gpu").fit(X, y)


BAD_CALLS = {
    "n_clusters=11 exceeds .* at most 10": lambda: ta.KMeans(11).fit(X),
    "n_clusters must be a whole number": lambda: ta.KMeans(2.5).fit(X),
    "max_iter must": lambda: ta.KMeans(2, max_iter=0).fit(X),
    "n_init must": lambda: ta.KMeans(2, n_init="many").fit(X),
    "tol must": lambda: ta.KMeans(2, tol=-1).fit(X),
    "init='best' is not supported": lambda: ta.KMeans(2, init="best").fit(X),
    r"shape of init is \(3, 2\)": lambda: ta.KMeans(2, init=X[:3]).fit(X),
    "init contains NaN": lambda: ta.KMeans(3, init=with_cell(np.nan)[7:]).fit(X),
    "init is zero": lambda: ta.KMeans(1, init=[[0, 0]], metric="cosine").fit(X),
    "Every weighted row of X is zero": lambda: ta.KMeans(2, metric="cosine").fit(0 * X),
    "metric='manhattan' is not": lambda: ta.KMeans(2, metric="manhattan").fit(X),
    "negative at row 1": lambda: ta.KMeans(2).fit(X, sample_weight=-y),
    "one weight per row": lambda: ta.KMeans(2).fit(X, sample_weight=y[:3]),
    "n_neighbors=5 exceeds the 3 .* at most 3": lambda: (
        ta.NearestNeighbors().fit(X[:3]).kneighbors(X)
    ),
    "exceeds the 9 other": lambda: ta.NearestNeighbors().fit(X).kneighbors(None, 10),
    "metric='hamming' is not supported": lambda: ta.NearestNeighbors(metric="hamming").fit(X),
    "metric=<built-in.* is not supported": lambda: ta.NearestNeighbors(metric=max).fit(X),
    "p must be a number above 0": lambda: ta.NearestNeighbors(p=0).fit(X),
    "takes 'p' and 'w'": lambda: ta.NearestNeighbors(metric_params={"V": 1}).fit(X),
    "radius must": lambda: ta.NearestNeighbors().fit(X).radius_neighbors(X, -1),
    "weights='inverse'": lambda: ta.KNeighborsRegressor(weights="inverse").fit(X, y),
    "give one per row": lambda: ta.KNeighborsClassifier().fit(X, y[:4]),
    "continuous.* use a regressor": lambda: ta.KNeighborsClassifier().fit(X, y / 3),
    "missing label at row 9": lambda: ta.KNeighborsClassifier().fit(X, ["a"] * 9 + [None]),
    "y contains NaN at row 7": lambda: ta.KNeighborsRegressor().fit(X, with_cell(np.nan)[:, 1]),
    "one is text": lambda: ta.KNeighborsClassifier().fit(X, y).score(X, y.astype(str)),
    "X has 2 features and Y has 1": lambda: ta.pairwise_distances(X, X[:, :1]),
    "do not broadcast": lambda: ta.pairwise_distances(np.ones((2, 1, 1)), np.ones((3, 1, 1))),
    "largest magnitude .* 1e-130": lambda: ta.KMeans(2).fit(X * 1e-200),
    "shortest rows of X": lambda: ta.NearestNeighbors(metric="cosine").fit([[1, 1], [1e-170, 0]]),
    "overflow float64; use p above": lambda: ta.NearestNeighbors(p=0.001).fit(X),
    "sample_weight is negative": lambda: ta.KNeighborsClassifier().fit(X, y).score(X, y, -y),
    "y has masked": lambda: ta.KNeighborsRegressor().fit(X, np.ma.masked_equal(y, 1)),
    "y is ragged": lambda: ta.KNeighborsRegressor().fit(X[:2], [[1], [1, 2]]),
    "missing label at row 1": lambda: ta.KNeighborsClassifier().fit(X[:2], ["a", np.nan]),
    "positive number of bytes": lambda: ta.set_memory_limit("plenty"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_call(message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message]()


def test_a_result_that_cannot_fit_is_refused_at_once():
    rows = np.zeros((4_000_000, 1), np.float32)
    with pytest.raises(MemoryError, match=r"64,000.0 GB.* fewer rows"):
        ta.pairwise_distances(rows)
    with pytest.raises(MemoryError, match="lower n_neighbors"):
        ta.NearestNeighbors().fit(rows).kneighbors(rows, 3_000_000)


def test_labels_of_numpys_variable_width_strings():
    y = np.array(["low", "high"], np.dtypes.StringDType())
    assert ta.GaussianNB().fit([[0], [1]], y).predict([[1]]).tolist() == ["high"]


@pytest.mark.parametrize("model", [ta.DecisionTreeClassifier(), ta.AdaBoostClassifier()], ids=repr)
def test_a_tree_of_numbered_categories_takes_an_array(model):
    table = pd.DataFrame([[1], [2], [3]]).astype("category")
    assert model.fit(table, [0, 1, 0]).predict(np.array([[2], [3]])).tolist() == [1, 0]
