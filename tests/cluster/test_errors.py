import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tenalgos as ta
from tests.cluster.splitting import blobs, table, uneven, unknown

pytestmark = pytest.mark.usefixtures("client")

X, Y = blobs()
FITS_PARTITIONS = [ta.KMeans, ta.GaussianMixture, ta.LinearSVC, ta.KNeighborsClassifier]


def with_cell(values, place, value):
    changed = values.astype(float)
    changed[place] = value
    return changed


def glued(*parts):
    """Whatever the parts are, Dask takes them for float64 blocks of five columns."""
    blocks = [da.from_delayed(dask.delayed(part), (np.nan, 5), float) for part in parts]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


@pytest.mark.parametrize("kind", FITS_PARTITIONS)
def test_nan_in_a_late_block_is_named_by_its_row_in_the_whole(kind):
    model = kind()
    with pytest.raises(ValueError, match="NaN at row 987, column 3"):
        model.fit(unknown(with_cell(X, (987, 3), np.nan)), Y)
    assert not hasattr(model, "n_features_in_")


def test_bad_cells_of_other_kinds():
    with pytest.raises(ValueError, match="infinity at row 987, column 3"):
        ta.GaussianNB().fit(table(with_cell(X, (987, 3), np.inf)), Y)
    with pytest.raises(ValueError, match=r"Negative values.*row 987, column 3"):
        ta.MultinomialNB().fit(uneven(sparse.csr_array(with_cell(abs(X), (987, 3), -1))), Y)
    with pytest.raises(ValueError, match=r"starts at row 450: Input y contains NaN.* row 537"):
        ta.GaussianNB().fit(uneven(X), uneven(with_cell(Y, 987, np.nan)))
    with pytest.raises(ValueError, match="starts at row 450: sample_weight is negative at row 537"):
        ta.KMeans().fit(uneven(X), sample_weight=with_cell(Y, 987, -1))
    with pytest.raises(ValueError, match="Column 'name' of X holds text"):
        ta.KMeans().fit(table(pd.DataFrame({"size": Y, "name": "a"})))
    lazy = ta.KMeans(2).fit(X).predict(uneven(with_cell(X, (987, 3), np.nan)))
    with pytest.raises(ValueError, match="partition numbered 5: Input X contains NaN at row 537"):
        lazy.compute()
    with pytest.warns(UserWarning, match="not whole numbers"):
        ta.CategoricalNB().fit(uneven(with_cell(abs(X).round(), (987, 3), 0.5)), Y)


@pytest.mark.parametrize("kind", [*FITS_PARTITIONS, ta.GaussianNB])
def test_blocks_of_different_widths(kind):
    with pytest.raises(ValueError, match=r"starts at row 900: X has 4 columns, and the first.* 5"):
        kind().fit(glued(X[:900], X[900:, :4]), Y)


def test_blocks_that_differ_in_other_ways():
    with pytest.raises(ValueError, match="numbered 1: X has 4 features"):
        ta.KMeans(2).fit(X).predict(glued(X, X[:, :4])).compute()
    with pytest.raises(ValueError, match="Some partitions of X are float32"):
        ta.KMeans().fit(glued(X.astype(np.float32), X))
    with pytest.raises(ValueError, match="X is sparse, and the first partition dense"):
        ta.KMeans().fit(glued(X, sparse.csr_array(X)))
    halves = [da.from_delayed(dask.delayed(y), (1000,), int) for y in (Y, Y.astype(str))]
    for kind in ta.GaussianNB, ta.KNeighborsClassifier:
        with pytest.raises(ValueError, match="use all text or all whole numbers"):
            kind().fit(glued(X, X), da.concatenate(halves))
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    parts = [dask.delayed(frame), dask.delayed(frame.rename(columns={"b": "c"}))]
    with pytest.raises(ValueError, match=r"'a', 'c'|columns in the computed data do not match"):
        ta.KMeans().fit(dd.from_delayed(parts, meta=frame[:0], verify_meta=False))


def test_wrong_shapes():
    with pytest.raises(ValueError, match="X is empty"):
        ta.KMeans().fit(unknown(X[:0]))
    with pytest.raises(ValueError, match="X must be 2-D"):
        ta.KMeans().fit(uneven(Y))
    with pytest.raises(ValueError, match="y has 999 values for 1,000 rows"):
        ta.GaussianNB().fit(uneven(X), unknown(Y[1:]))
    with pytest.raises(ValueError, match="requires y to be passed"):
        ta.GaussianNB().fit(uneven(X), None)
    with pytest.raises(ValueError, match="n_clusters=8 exceeds"):
        ta.KMeans().fit(unknown(X[:7]))
    with pytest.raises(ValueError, match="weights are all zero"):
        ta.KMeans().fit(uneven(X), sample_weight=uneven(0 * Y))
    with pytest.raises(ValueError, match="X has 4 features"):
        ta.KMeans(2).fit(X).predict(uneven(X[:, :4]))  # at once, and not when it is computed


@pytest.mark.parametrize(
    "kind",
    [
        ta.DecisionTreeClassifier,
        ta.DecisionTreeRegressor,
        ta.C45Classifier,
        ta.AdaBoostClassifier,
        ta.SVC,
        ta.SVR,
    ],
)
@pytest.mark.parametrize("split", [uneven, table])
def test_some_models_fit_in_memory_only(kind, split):
    with pytest.raises(TypeError, match=f"{kind.__name__} fits in memory only; pass X.compute"):
        kind().fit(split(X), Y)


def test_nothing_brings_the_rows_to_the_client_unasked():
    for call in (
        ta.pairwise_distances,
        ta.NearestNeighbors().fit(X).radius_neighbors,
        ta.DecisionTreeClassifier().fit(X, Y).decision_path,
        lambda rows: next(ta.AdaBoostClassifier().fit(X, Y).staged_predict(rows)),
    ):
        with pytest.raises(TypeError, match="in memory only"):
            call(uneven(X))


def test_rows_whose_order_is_not_repeatable_are_refused():
    features = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).reset_index(), 4)
    labels = dd.from_pandas(pd.DataFrame({"y": Y}).reset_index()[::-1], 4, sort=False)
    joined = features.merge(labels, on="index", broadcast=False, shuffle_method="disk")
    with dask.config.set(scheduler="threads"):
        for rows in joined[list("abcde")], joined[list("abcde")].to_dask_array():
            with pytest.raises(ValueError, match="orders them anew each time"):
                ta.GaussianNB().fit(rows, joined["y"])
        held = joined.persist()
        model = ta.GaussianNB().fit(held[list("abcde")], held["y"])
    np.testing.assert_allclose(model.theta_, ta.GaussianNB().fit(X, Y).theta_)
