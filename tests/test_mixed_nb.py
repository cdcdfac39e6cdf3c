"""`MixedNB` on tables as users have them, and its bins against brute force."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import tenalgos as ta
from tenalgos.algorithms.naive_bayes.binning import entropy_cuts

# Quinlan's table of days on which to play golf.
GOLF = pd.DataFrame(
    {
        "outlook": [{"s": "sunny", "o": "overcast", "r": "rainy"}[c] for c in "ssorrrossrsoor"],
        "temperature": [85, 80, 83, 70, 68, 65, 64, 72, 69, 75, 75, 72, 81, 71],
        "humidity": [85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91],
        "windy": [c == "1" for c in "01000110001101"],
    }
)
PLAY = np.array(["no", "yes"])[[int(c) for c in "00111010111110"]]


def test_the_product_worked_by_hand():
    model = ta.MixedNB(alpha=0).fit(GOLF[["outlook", "windy"]], PLAY)
    odds = np.array([5 / 14 * 3 / 5 * 3 / 5, 9 / 14 * 2 / 9 * 3 / 9])
    days = pd.DataFrame({"outlook": ["sunny", "overcast"], "windy": True})
    np.testing.assert_allclose(model.predict_proba(days), [odds / odds.sum(), [0, 1]])
    assert model.categories_ == {"outlook": ["overcast", "rainy", "sunny"], "windy": [False, True]}
    assert model.gaussian_ is None


@pytest.mark.parametrize("n_bins", [None, 4])
@pytest.mark.parametrize("priors", [None, [0.9, 0.1]])
def test_a_row_of_unseen_and_missing_cells_gets_the_prior(n_bins, priors):
    model = ta.MixedNB(n_bins, priors=priors).fit(GOLF, PLAY)
    day = pd.DataFrame([["foggy", None, pd.NA, None]], columns=GOLF.columns)
    np.testing.assert_allclose(
        np.exp(model.predict_joint_log_proba(day)), [priors or [5 / 14, 9 / 14]]
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
        lambda table: table.set_index(np.arange(14)[::-1]),
        lambda table: table.astype(
            {"outlook": pd.CategoricalDtype(["sunny", "snow", "rainy", "overcast"])}
        ),
    ],
)
def test_column_types_do_not_matter(convert):
    table = GOLF.astype({"windy": object}).mask(np.eye(14, 4, dtype=bool))
    expected = ta.MixedNB().fit(table, PLAY).predict_proba(table)
    model = ta.MixedNB().fit(convert(table), PLAY)
    np.testing.assert_allclose(model.predict_proba(convert(table)), expected)
    assert model.gaussian_.n_features_in_ == model.categorical_.n_features_in_ == 2


@pytest.mark.parametrize(
    "features", [["humidity"], "humidity", [2], [-2], [False, False, True, False]]
)
def test_numbers_can_be_declared_categorical(features):
    as_text = GOLF.astype({"humidity": str})
    np.testing.assert_allclose(
        ta.MixedNB(categorical_features=features).fit(GOLF, PLAY).predict_proba(GOLF),
        ta.MixedNB().fit(as_text, PLAY).predict_proba(as_text),
    )


def test_predictions_in_chunks_are_the_same():
    table, model = pd.concat([GOLF] * 30), ta.MixedNB().fit(GOLF, PLAY)
    expected = model.predict_proba(table)
    ta.set_memory_limit(20_000)
    try:
        np.testing.assert_allclose(model.predict_proba(table), expected)
    finally:
        ta.set_memory_limit(None)


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({}, GOLF.assign(humidity=[*range(13), "?"]), "'humidity' of X mixes int and str"),
        ({}, GOLF.assign(day=pd.date_range("2020", periods=14)), "'day' of X holds datetime64"),
        ({}, GOLF.assign(humidity=np.inf), "'humidity' of X contains infinity at row 0"),
        ({"categorical_features": ["humid"]}, GOLF, "the nearest name is 'humidity'"),
        ({"categorical_features": [True]}, GOLF, "X has 4 columns"),
        ({"n_bins": 1}, GOLF, "n_bins must be a whole number, 2 or more"),
        ({"priors": [1]}, GOLF, "shape of priors"),
    ],
)
def test_bad_input(options, table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ta.MixedNB(**options).fit(table, PLAY)


def test_text_where_numbers_were_is_named():
    with pytest.raises(ValueError, match="'humidity' of X holds text such as 'high'"):
        ta.MixedNB().fit(GOLF, PLAY).predict(GOLF.assign(humidity="high"))


def cuts_by_the_paper(x, y):
    """Fayyad and Irani's recursion, in bits: each cut with its gain."""

    def bits(labels):
        return entropy(np.bincount(labels), base=2)

    def left_over(cut):
        return sum(len(side) * bits(side) for side in (y[x <= cut], y[x > cut])) / len(y)

    values = np.unique(x)
    if len(values) == 1:
        return []
    cut = min((values[:-1] + values[1:]) / 2, key=lambda cut: round(left_over(cut), 10))
    sizes = [len(set(labels)) * bits(labels) for labels in (y, y[x <= cut], y[x > cut])]
    cost = (
        math.log2(max(len(y) - 1, 1)) + math.log2(3 ** len(set(y)) - 2) - sizes[0] + sum(sizes[1:])
    )
    if len(y) * (bits(y) - left_over(cut)) <= cost + 1e-9:
        return []
    return [cut, *(c for side in (x <= cut, x > cut) for c in cuts_by_the_paper(x[side], y[side]))]


@given(st.integers(0, 2**32 - 1))
def test_bins_equal_the_papers_recursion(seed):
    random = np.random.default_rng(seed)
    x, counts = random.integers(0, 12, 120) * 1.0, random.integers(1, 4, 120)
    y = np.where(random.random(120) < 0.8, random.integers(0, 3, 12)[x.astype(int)], 0)
    expected = cuts_by_the_paper(x.repeat(counts), y.repeat(counts))
    with_gaps = np.r_[np.nan, x], np.r_[1, y], np.r_[9.0, counts]
    assert entropy_cuts(*with_gaps, n_bins=99).tolist() == sorted(expected)
    assert entropy_cuts(*with_gaps, n_bins=2).tolist() == expected[:1]


@pytest.mark.parametrize(
    "values",
    [1.7e9 + np.arange(40), 1e-9 * np.arange(40), np.repeat([1, np.nextafter(1, 2)], 20),
     np.repeat(np.float32([16777218, 16777220]), 20), np.repeat([1.5e308, 1.7e308], 20)],
)  # fmt: skip
def test_bins_follow_the_units(values):
    labels = np.arange(40) >= 20
    model = ta.MixedNB(8).fit(values[:, None], labels)
    assert len(model.bin_edges_[0]) == 1
    assert model.score(values[:, None], labels) == 1
