import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import compose, impute, preprocessing
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import tenalgos as ta

DAYS = pd.DataFrame(
    {"sky": ["sun", "rain", "sun", None], "heat": [30, 10, None, 20], "go": list("abab")}
)


def made_table(seed, n_rows=40):
    random = np.random.default_rng(seed)
    numbers = random.normal([1e6, 0, -3], [5, 1e-9, 100], (n_rows, 3))
    table = pd.DataFrame(numbers, columns=["x", "y", "z"]).assign(one=7.0)
    table["kind"] = random.choice(["oak", "ash", "elm"], n_rows, p=[0.2, 0.7, 0.1])
    return table.mask(random.random(table.shape) < 0.1)


@given(st.integers(0, 10**6), st.sampled_from(["standard", "minmax"]))
def test_it_equals_scikit_learns_steps(seed, scale):
    train, test = made_table(seed), made_table(seed + 1)
    scaler = preprocessing.StandardScaler() if scale == "standard" else preprocessing.MinMaxScaler()
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    theirs = compose.make_column_transformer(
        (make_pipeline(scaler, impute.SimpleImputer()), ["x", "y", "z", "one"]),
        (make_pipeline(impute.SimpleImputer(strategy="most_frequent"), one_hot), ["kind"]),
        sparse_threshold=0,
    )
    ours = ta.TableEncoder(scale=scale).fit(train).transform(test)
    np.testing.assert_allclose(ours, theirs.fit(train).transform(test), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-170, 1e-9, 1e100])
def test_scaled_features_do_not_depend_on_units(unit):
    table = made_table(0).drop(columns="kind")
    encoded = (ta.TableEncoder(scale="standard").fit_transform(t) for t in (table, table * unit))
    np.testing.assert_allclose(*encoded, atol=1e-8)


def test_columns_and_categories_match_however_they_are_spelt():
    encoder = ta.TableEncoder(label="go", scale="none").fit(DAYS)
    later = pd.DataFrame({"HEAT": [5, None, 7], "more": 0, "Sky ": ["RAIN.", None, "fog"]})
    assert encoder.transform(later).tolist() == [[5, 1, 0], [20, 0, 1], [7, 0, 0]]
    assert encoder.get_feature_names_out().tolist() == ["heat", "sky=rain", "sky=sun"]
    unfilled = encoder.set_params(impute=False).fit(DAYS).transform(later)
    np.testing.assert_array_equal(unfilled[1], [np.nan, 0, 0])


def test_kept_categories_are_those_of_training():
    encoder = ta.TableEncoder("keep", label="go").fit(DAYS)
    kept = encoder.transform(pd.DataFrame({"heat": [None, 1], "SKY": ["Sun", "fog"]}))
    expected = {"sky": pd.Categorical(["sun", None], ["rain", "sun"]), "heat": [np.nan, 1]}
    pd.testing.assert_frame_equal(kept, pd.DataFrame(expected))


def test_a_table_without_a_header_may_lack_the_label():
    train = pd.DataFrame([["a", 1, 10], ["b", 2, 20]])
    encoder = ta.TableEncoder(label=0, ignore=-1).fit(train)
    assert encoder.transform(train).tolist() == [[1], [2]]
    assert encoder.transform([[3, 30]]).tolist() == [[3]]
    with pytest.raises(ValueError, match="lacks the label"):
        encoder.labels([[3, 30]])
    with pytest.raises(ValueError, match="1 columns where 3 are expected"):
        encoder.transform([[3]])


def test_labels_take_the_spelling_of_training_and_new_ones_are_reported():
    encoder = ta.TableEncoder(label=-1).fit(DAYS)
    with pytest.warns(UserWarning, match=r"never seen in training .*1 of 4 rows.*'c'"):
        labels = encoder.labels(DAYS.assign(go=["A.", " b", "c", "a"]))
    assert labels.tolist() == ["a", "b", "c", "a"]


def test_a_classifier_does_not_score_unseen_labels_in_silence():
    model = ta.GaussianNB().fit([[0], [1]], ["low", "high"])
    with pytest.warns(UserWarning, match="never seen in training count as wrong: 'low.'"):
        assert model.score([[0], [1]], ["low.", "high"]) == 0.5


def test_words_are_counted_as_scikit_learn_counts_them():
    train, test = ["Free entry, FREE!", None, "see you à côté"], ["free côté now", "entry"]
    encoder = ta.TableEncoder(text="note").fit(pd.DataFrame({"note": train}))
    theirs = CountVectorizer().fit([text or "" for text in train]).transform(test)
    ours = encoder.transform(pd.DataFrame({"note": test}))
    assert sparse.issparse(ours)
    np.testing.assert_array_equal(ours.toarray(), theirs.toarray())


def test_very_many_categories_and_sparse_columns_stay_sparse():
    names = pd.DataFrame({"name": [f"n{i}" for i in range(100_000)]})
    assert ta.TableEncoder().fit_transform(names).nnz == 100_000
    cells = np.array([[0, 8], [4, np.nan], [0, 2]])
    table = pd.DataFrame(cells).astype(pd.SparseDtype(float, 0))
    scaled = ta.TableEncoder(scale="minmax").fit_transform(table)
    np.testing.assert_allclose(scaled.toarray(), [[0, 8 / 6], [1, 5 / 6], [0, 2 / 6]])
    mixed = table.assign(plain=[1, 0, 2])
    assert ta.TableEncoder().fit_transform(mixed).toarray()[:, 2].tolist() == [1, 0, 2]
    assert ta.TableEncoder(sparse=False).fit_transform(table).tolist() == [[0, 8], [4, 5], [0, 2]]


@pytest.mark.parametrize(
    ("name", "scale"), [("iris", "none"), ("digits", "none"), ("wine", "standard")]
)
def test_auto_scales_where_units_differ(name, scale):
    assert ta.TableEncoder(label=-1).fit(ta.read_table(f"sample:{name}")).scale_ == scale


def test_clean_numbers_are_not_copied_and_float32_stays():
    X = np.random.default_rng(0).random((9, 3), np.float32)
    assert np.shares_memory(ta.TableEncoder().fit_transform(X), X)
    assert ta.TableEncoder(scale="standard").fit_transform(X).dtype == np.float32


def test_it_works_in_a_pipeline_and_leaves_the_table_alone():
    table = ta.read_table("sample:wine").astype({"magnesium": "Int64"})
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    steps = ta.TableEncoder(), preprocessing.StandardScaler()
    ours, theirs = (cross_val_score(make_pipeline(s, ta.SVC()), X, y) for s in steps)
    np.testing.assert_array_equal(ours, theirs)
    assert X["magnesium"].dtype == "Int64"


@pytest.mark.parametrize(
    ("options", "later", "message"),
    [
        ({"scale": "unit"}, DAYS, "scale='unit' is not supported"),
        ({"categories": "keep", "scale": "minmax"}, DAYS, "needs categories"),
        ({"categories": "keep", "text": "sky"}, DAYS, "need categories"),
        ({"label": "og"}, DAYS, "In label, .* nearest name is 'go'|the columns are"),
        ({"ignore": [0, 1, 2]}, DAYS, "No column with values"),
        ({"text": "go"}, DAYS, "'go' has no words"),
        ({}, DAYS.drop(columns="heat"), "no column 'heat'"),
        ({}, DAYS.assign(heat=[1, "hot", 2, 3]), "'heat' holds text, 'hot', in data row 1"),
        ({}, DAYS.assign(heat=[1, 2, np.inf, 3]), "'heat' is infinite in data row 2"),
    ],
)
def test_mistakes_are_named(options, later, message):
    with pytest.raises(ValueError, match=message):
        ta.TableEncoder(**options).fit(DAYS).transform(later)


def test_it_must_be_fitted():
    with pytest.raises(NotFittedError):
        ta.TableEncoder().transform(DAYS)
