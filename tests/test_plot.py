"""What the pictures show, and that their texts neither overlap nor leave the figure."""

import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import array_api_strict
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn import metrics
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize

import tenalgos as ta
from tenalgos import plot
from tenalgos.plot.lettering import Pen

IRIS, SPECIES = load_iris(return_X_y=True)
LONG = (
    "How often in the last twelve months did you, or anyone in your household, do thing number 17"
)
ODD = ["$x^2$ or $\\nothing$", "_private", "C:\\$new\\table", "Ηλικία", "Возраст", "العمر", LONG]
BASKETS = [["a", "b", "c"], ["a", "b"], ["a", "c"], ["a", "b"], ["d"]]
LINKS = [("a", "b"), ("b", "c"), ("d", "c"), ("c", "b"), ("e", "a")]
SCORES = pd.DataFrame(
    [[0.9, 0.8, 2.0, 0.5], [np.nan] * 4, [0.7, 0.6, 1234.0, 0.004]],
    ["knn", "svm", "cart"],
    ["accuracy", "f1", "fit_seconds", "predict_seconds"],
)


def kmeans(X, k=3, **options):
    return ta.KMeans(k, random_state=0, **options).fit(X)


def dots_and_centers(figure):
    return [np.array(each.get_offsets()) for each in figure.axes[0].collections]


def strings(texts):
    return [text.get_text() for text in texts]


def lengths(ax):
    return [bar.get_width() for bar in ax.patches]


def assert_same_rows(found, expected):
    gaps = np.abs(found[:, None] - expected).max(axis=2)
    assert found.shape == expected.shape
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1e-4


def drawn(figure):
    """Each text that is really drawn, with its box. None may be drawn as mathematics."""
    figure.draw_without_rendering()
    renderer, texts = RendererAgg(*figure.bbox.size, figure.dpi), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mpl.text.Text, "draw", lambda text, _: texts.update({text: None}))
        figure.set_layout_engine("none")
        figure.draw(renderer)
    shown = [text for text in texts if text.get_visible() and text.get_text()]
    return [(text, text.get_window_extent(renderer)) for text in shown]


def assert_legible(figure):
    texts = drawn(figure)
    assert texts
    for text, box in texts:
        assert figure.bbox.padded(1).count_contains(box.corners()) == 4, text
        assert (
            "$" not in text.get_text()
            or "mathdefault" in text.get_text()
            or not text.get_parse_math()
        )
    for (one, box), (other, other_box) in combinations(texts, 2):
        assert not box.padded(-0.5).overlaps(other_box), (one, other)


def test_two_features_are_drawn_as_they_are():
    frame = pd.DataFrame(IRIS[:, 2:], columns=["length", "width"])
    figure = plot.clusters(model := kmeans(frame), frame)
    (ax,), (dots, centers) = figure.axes, dots_and_centers(figure)
    assert_same_rows(dots, IRIS[:, 2:])
    np.testing.assert_allclose(centers, model.cluster_centers_)
    dot_colors, center_colors = (each.get_facecolor()[:, :3] for each in ax.collections)
    labels = model.predict(pd.DataFrame(dots, columns=frame.columns))
    np.testing.assert_array_equal(dot_colors, center_colors[labels])
    assert len(np.unique(center_colors, axis=0)) == 3
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("length", "width")
    assert {text.get_text(): tuple(text.xy) for text in ax.texts} == {
        str(number): tuple(center) for number, center in enumerate(centers)
    }


def on_strict_device(X):
    return array_api_strict.asarray(X, device=array_api_strict.Device("device1"))


@pytest.mark.parametrize(
    "container",
    [np.asarray, np.ndarray.tolist, sparse.csc_matrix, pd.DataFrame, jnp.asarray, on_strict_device],
)
def test_many_features_become_principal_components(container):
    X, pca = container(IRIS), PCA(2).fit(IRIS)
    model = kmeans(IRIS).set_params(backend="numpy")
    figure = plot.clusters(model, X, feature_names=list("abcd"))
    dots, centers = dots_and_centers(figure)
    assert_same_rows(dots, pca.transform(IRIS))
    np.testing.assert_allclose(centers, pca.transform(model.cluster_centers_), atol=1e-5)
    assert figure.axes[0].get_xlabel() == "Principal component 1 (92.5% of the variance)\nmostly c"


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_units_do_not_turn_the_plane(scale, shift):
    X = IRIS * scale + shift
    dots, _ = dots_and_centers(plot.clusters(kmeans(X), X))
    assert_same_rows(dots / scale, PCA(2).fit_transform(IRIS))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine_clusters_show_directions(container):
    X = np.vstack([IRIS, np.zeros(4)])
    dots, _ = dots_and_centers(plot.clusters(kmeans(X, metric="cosine"), container(X)))
    assert_same_rows(dots, PCA(2).fit_transform(normalize(X)))


@pytest.mark.parametrize(
    "X", [np.ones((1, 1)), np.zeros((5, 3)), sparse.csr_array(np.ones((4, 5)))]
)
def test_equal_rows_lie_at_their_centre(X):
    figure = plot.clustering(kmeans(X, 1), X)
    assert np.ptp(np.vstack(dots_and_centers(figure)), axis=0).max() < 1e-12
    assert_legible(figure)


@pytest.mark.parametrize("n_features", [2, 4])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_lie_two_deviations_out(kind, n_features):
    X = IRIS[:, :n_features]
    model = ta.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    across = np.eye(2) if n_features == 2 else PCA(2).fit(X).components_
    origin = 0 if n_features == 2 else X.mean(axis=0)
    ellipses = plot.clusters(model, X).axes[0].patches
    assert len(ellipses) == 3
    circle = np.stack([np.cos(np.arange(9)), np.sin(np.arange(9))], axis=1)
    for at, ellipse in enumerate(ellipses):
        given = model.covariances_ if kind == "tied" else model.covariances_[at]
        covariance = across @ (given if given.ndim == 2 else given * np.eye(n_features)) @ across.T
        rim = ellipse.get_patch_transform().transform(circle) - across @ (model.means_[at] - origin)
        np.testing.assert_allclose(np.sum(rim @ np.linalg.inv(covariance) * rim, axis=1), 4)


def test_one_feature_gives_a_histogram_and_densities():
    X = np.arange(74.0).repeat(20)[:, None]
    model = ta.GaussianMixture(2, random_state=0).fit(X)
    (ax,) = plot.clusters(model, X).axes
    heights = np.sum([[bar.get_height() for bar in bars] for bars in ax.containers], axis=0)
    np.testing.assert_allclose(heights, 1 / 74)  # no bin has more whole numbers than another
    parts = zip(ax.lines, model.weights_, model.means_, model.covariances_, strict=True)
    for line, weight, mean, variance in parts:
        density = stats.norm.pdf(line.get_xdata(), mean, np.sqrt(variance[0]))
        np.testing.assert_allclose(line.get_ydata(), weight * density)


def test_many_rows_give_one_sample_and_say_so():
    X = np.random.default_rng(0).random((1_000_000, 2))
    model = kmeans(X[:3000], 200, init="random", n_init=1, max_iter=3)
    figure, again = plot.clusters(model, X), plot.clusters(model, X)
    dots, centers = dots_and_centers(figure)
    assert (len(np.unique(dots, axis=0)), len(centers)) == (10_000, 200)
    assert np.isin(dots[:, 0], X[:, 0]).all()
    np.testing.assert_array_equal(dots, dots_and_centers(again)[0])
    assert "a random 10,000 of 1,000,000 rows" in figure.axes[0].get_title()


def test_convergence_curves():
    clusters, mixture = kmeans(IRIS), ta.GaussianMixture(3, random_state=0).fit(IRIS)
    boosted = ta.AdaBoostClassifier(n_estimators=7).fit(IRIS, SPECIES)
    stopped, ranking = ta.AdaBoostClassifier().fit([[0], [1]], [0, 1]), ta.pagerank(LINKS, n_iter=4)
    for result, first, values, title in [
        (clusters, 0, clusters.inertias_, f"Converged in {clusters.n_iter_} iterations"),
        (mixture, 1, mixture.lower_bounds_, f"Converged in {mixture.n_iter_} iterations"),
        (boosted, 1, boosted.estimator_errors_, "7 rounds"),
        (stopped, 1, [0], "1 round "),
        (ranking, 1, ranking.errors, "Not converged after 4 iterations"),
    ]:
        (ax,) = plot.convergence(result).axes
        np.testing.assert_array_equal(ax.lines[0].get_xydata(), list(enumerate(values, first)))
        assert ax.get_title().startswith(title)
    unrun = ta.GaussianMixture(max_iter=0).fit(IRIS)
    assert strings(plot.convergence(unrun).axes[0].texts) == ["No iteration was run."]


def test_confusion_has_true_classes_down_the_side():
    ax = plot.confusion([[1500, 500], [0, 0], [1, 3]], ["cat", "dog", "fox"]).axes[0]
    assert strings(ax.get_yticklabels()) == ["cat", "dog", "fox (not in training)"]
    assert strings(ax.get_xticklabels()) == ["cat", "dog"]
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1,500", (1, 0): "500", (0, 2): "1", (1, 2): "3"}
    assert ax.images[0].get_array().tolist() == [[0.75, 0.25], [0, 0], [0.25, 0.75]]
    assert ax.get_title() == "1,500 of 2,004 right (74.85%)"


def test_of_hundreds_of_classes_some_are_named():
    figure = plot.confusion(np.eye(300), np.arange(300) + 1000)
    ax = figure.axes[0]
    assert strings(ax.get_yticklabels()) == [str(1000 + int(at)) for at in ax.get_yticks()]
    assert ax.get_ylabel() == "True class (1 in 5 is named)"
    assert_legible(figure)


def test_predictions():
    true, predicted = IRIS[:, 0], IRIS[:, 0] + IRIS[:, 3] / 4
    figure = plot.predictions(pd.Series(true), predicted[:, None])
    assert_same_rows(dots_and_centers(figure)[0], np.column_stack([true, predicted]))
    rmse, r2 = metrics.root_mean_squared_error(true, predicted), metrics.r2_score(true, predicted)
    assert figure.axes[0].get_title().startswith(f"RMSE {rmse:.6g}, R² {r2:.4f}\n")
    assert plot.predictions([1], [3]).axes[0].get_title() == "RMSE 2\nDots are 1 row"


def as_export(figure):
    """The lines of `export_text`, read from the boxes' places and from the lines between them."""
    (ax,) = figure.axes
    boxes = {text.get_position(): text.get_text() for text in ax.texts}
    links = [(tuple(line[0]), tuple(line[-1])) for line in ax.collections[0].get_segments()]

    def lines(place, depth):
        for child in sorted(end for start, end in links if start == place):
            yield "|   " * depth + boxes[child].replace("\n", ": ")
            yield from lines(child, depth + 1)

    return "\n".join(lines(min(boxes), 0))


@pytest.mark.parametrize(
    "model",
    [
        ta.C45Classifier(),
        ta.DecisionTreeClassifier(max_depth=3),
        ta.DecisionTreeRegressor(max_depth=3),
    ],
    ids=repr,
)
def test_a_small_tree_reads_as_its_export(model):
    kinds = np.array(list("abcdef"))[2 * SPECIES + np.arange(150) % 2]
    X = pd.DataFrame({"kind": kinds, "width": np.where(np.arange(150) % 9, IRIS[:, 1], np.nan)})
    model.fit(X, SPECIES + 3 * (IRIS[:, 1] > 3))
    assert "kind" in model.export_text()
    assert as_export(plot.tree(model)) == model.export_text()


@pytest.mark.parametrize("max_depth", [None, 0, 2])
def test_a_large_tree_accounts_for_every_leaf(max_depth):
    X, y = load_digits(return_X_y=True)
    frame = pd.DataFrame(X[:, 20:30]).assign(kind=(X[:, 36] + 17 * (y % 3)).astype(str))
    model = ta.C45Classifier().fit(frame.rename(columns=str), y)
    figure = plot.tree(model, max_depth=max_depth)
    (ax,) = figure.axes
    cut = [text for text in ax.texts if text.get_bbox_patch().get_linestyle() == "--"]
    n_whole = sum(text.endswith(")") for text in strings(ax.texts))
    assert n_whole + sum(int(text.split()[-2]) for text in strings(cut)) == model.get_n_leaves()
    assert ("cut at" in ax.get_title()) == bool(cut)
    assert max_depth or n_whole + len(cut) == (24 if max_depth is None else 1)


def test_itemsets_and_rules():
    found = ta.apriori(BASKETS, min_count=2)
    (ax,) = plot.itemsets(found, 3).axes
    assert strings(ax.get_yticklabels()) == ["{a}", "{b}", "{a, b}"]
    assert lengths(ax) == pytest.approx([0.8, 0.6, 0.6])
    assert strings(ax.texts) == ["4 baskets", "3 baskets", "3 baskets"]
    assert (ax.get_title(), ax.yaxis_inverted()) == ("Top 3 of 5 itemsets, by support", True)
    (ax,) = plot.rules(found.rules(0.7)).axes
    names = ["if {b}\nthen {a}", "if {c}\nthen {a}", "if {a}\nthen {b}"]
    assert (strings(ax.get_yticklabels()), lengths(ax)) == (names, pytest.approx([1, 1, 0.75]))
    assert ax.texts[2].get_text() == "confidence 0.75\nlift 1.25, support 0.6"
    assert lengths(plot.rules(found.rules(0.7), 1, by="lift").axes[0]) == [1.25]


def test_nothing_found_is_said():
    found = ta.apriori(BASKETS, min_count=5)
    assert strings(plot.itemsets(found).axes[0].texts) == ["No itemset is frequent enough."]
    assert strings(plot.rules(found.rules()).axes[0].texts) == ["No rule was found."]


def test_ranks():
    ranking = ta.pagerank(LINKS)
    (ax,) = plot.ranks(ranking, 4).axes
    assert list(zip(strings(ax.get_yticklabels()), lengths(ax), strict=True)) == ranking.top(4)
    several = ta.pagerank(LINKS, personalization=[{"e": 1}, {"d": 1}])
    (ax,) = plot.ranks(several, 99).axes
    expected = several.to_pandas().loc[strings(ax.get_yticklabels())]
    assert lengths(ax) == [*expected[0], *expected[1]]
    assert expected.max(axis=1).is_monotonic_decreasing


def test_comparison():
    scores, times = plot.comparison(SCORES).axes
    assert strings(scores.get_yticklabels()) == ["knn", "svm", "cart"]
    assert lengths(scores) + lengths(times) == SCORES.fillna(0).to_numpy().T.ravel().tolist()
    assert strings(times.texts) == ["2.000", "failed", "1,234.000", "0.500", "failed", "0.004"]
    assert strings(times.get_legend().texts) == ["Fit", "Predict"]


def odd_sets():
    return ta.apriori([ODD[at:] + ODD[:1] for at in range(7)], min_count=2)


def odd_tree(**options):
    X, y = load_wine(return_X_y=True)
    kinds = np.array(ODD)[np.arange(len(y)) % 2 + 2 * y]
    frame = pd.DataFrame({LONG: X[:, 0], ODD[0]: kinds})
    model = ta.DecisionTreeClassifier().fit(frame, y + (X[:, 0] > 13))
    return plot.tree(model, class_names=ODD[:3] + ODD[-1:], **options)


PICTURES = {
    "clusters": lambda **o: plot.clusters(
        kmeans(IRIS[:, :2], 25), IRIS[:, :2], feature_names=[ODD[0], 3 * LONG], **o
    ),
    "clustering": lambda **o: plot.clustering(
        ta.GaussianMixture(3, random_state=0).fit(IRIS), IRIS, feature_names=ODD[-2:] + ODD[:2], **o
    ),
    "convergence": lambda **o: plot.convergence(ta.pagerank(LINKS), **o),
    "confusion": lambda **o: plot.confusion(np.arange(42).reshape(7, 6) ** 3, ODD, **o),
    "tree": odd_tree,
    "itemsets": lambda **o: plot.itemsets(odd_sets(), **o),
    "rules": lambda **o: plot.rules(odd_sets().rules(), **o),
    "ranks": lambda **o: plot.ranks(ta.pagerank(list(combinations([*ODD, ""], 2))), **o),
    "comparison": lambda **o: plot.comparison(SCORES.set_axis([*ODD[:2], LONG]), **o),
    "predictions": lambda **o: plot.predictions(1e5 * IRIS[:, 0], 1e5 * IRIS[:, 2], **o),
}


@pytest.mark.parametrize("name", PICTURES)
def test_odd_names_stay_legible_text(name):
    settings = mpl.rcParams.copy()
    assert_legible(PICTURES[name]())
    figure = Figure((9, 5), layout="constrained")
    assert PICTURES[name](ax=figure.subfigures().subplots()) is figure
    assert_legible(figure)
    assert mpl.rcParams.copy() == settings


@given(st.text("iW $\\_ж\n-", max_size=200), st.integers(20, 300), st.integers(1, 4))
def test_any_text_is_fitted_to_its_room(text, width, n_lines):
    fitted = (pen := Pen()).fit(text, width, n_lines)
    assert pen.width(fitted) <= width
    assert fitted.count("\n") < n_lines
    assert "…" in fitted or "".join(fitted.split()) == text.replace("\n", "\\n").replace(" ", "")


def test_another_font_supplies_missing_letters():
    figure = plot.confusion(np.eye(2), ["\N{MATHEMATICAL SCRIPT CAPITAL A}", "b"])
    label = figure.axes[0].get_yticklabels()[0]  # of Matplotlib's own fonts, only STIX has it
    assert (label.get_text(), len(label.get_family())) == ("\U0001d49c", 2)
    assert_legible(figure)  # a missing glyph would warn


def test_letters_that_no_font_has_warn_once(monkeypatch, tmp_path):
    monkeypatch.setattr("tenalgos.plot.lettering._font_with", lambda char: None)
    with pytest.warns(UserWarning, match="No installed font has '年龄'") as caught:
        figure = plot.confusion(np.eye(2), ["年", "年龄"])
    assert [warning.filename for warning in caught] == [__file__]
    assert strings(figure.axes[0].get_yticklabels()) == ["\\u5e74", "\\u5e74\\u9f84"]
    plot.save(figure, tmp_path / "quiet.png")


def test_saving(tmp_path):
    figure = plot.confusion(np.eye(2), ["--><script>", "$"])
    for name, start in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF", "a.svg": b"<?xml"}.items():
        plot.save(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert not ElementTree.parse(tmp_path / "a.svg").findall(".//{*}script")
    with pytest.raises(ValueError, match=r"must end in \.png, \.svg or \.pdf"):
        plot.save(figure, tmp_path / "a.csv")
    before = (tmp_path / "a.svg").read_bytes()
    figure.text(0, 0, "$\\nothing$")
    with pytest.raises(ValueError, match="nothing"):
        plot.save(figure, tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 3


def deep_tree():
    return ta.DecisionTreeRegressor().fit(np.arange(999)[:, None], np.arange(999))


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.clusters(ta.KMeans(), IRIS), NotFittedError, "not fitted"),
        (lambda: plot.clusters(ta.SVC(), IRIS), TypeError, "not a SVC"),
        (lambda: plot.clusters(kmeans(IRIS), IRIS[:, :2]), ValueError, "has 2 features"),
        (lambda: plot.clusters(kmeans(IRIS), IRIS, feature_names=["a"]), ValueError, "give 4"),
        (lambda: plot.convergence(ta.GaussianMixture()), NotFittedError, "not fitted"),
        (lambda: plot.convergence([1]), TypeError, "not a list"),
        (lambda: plot.confusion(np.eye(3), "ab"), ValueError, "each of the 2 classes"),
        (lambda: plot.confusion([[np.nan]], ["a"]), ValueError, "must hold counts"),
        (lambda: plot.predictions([1, 2], [1]), ValueError, "2 true values, but 1"),
        (lambda: plot.predictions([1], [np.nan]), ValueError, "predicted contains NaN"),
        (lambda: plot.tree(ta.AdaBoostClassifier()), TypeError, "CART or C4.5"),
        (lambda: plot.tree(deep_tree(), max_depth=20), ValueError, "999 ends"),
        (lambda: plot.ranks(ta.pagerank(LINKS), 0), ValueError, "k must be"),
        (lambda: plot.comparison(SCORES[["f1"]]), ValueError, "columns accuracy, f1"),
    ],
)
def test_bad_input_names_its_cause(draw, error, message):
    with pytest.raises(error, match=message):
        draw()


def test_matplotlib_is_optional_and_pyplot_unused():
    script = """if True:
        import sys
        import tenalgos as ta
        assert "matplotlib" not in sys.modules
        sys.modules["matplotlib"] = None
        try:
            ta.plot
        except ImportError as error:
            print(error)
        del sys.modules["matplotlib"]
        ta.plot.predictions([1], [2])
        assert "matplotlib.pyplot" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b'pip install ".[plot]"' in done.stdout


@pytest.mark.real_data
@pytest.mark.parametrize("model", [ta.C45Classifier(), ta.DecisionTreeClassifier()], ids=repr)
def test_the_trees_of_adult_are_legible(model, data):
    table = pd.read_csv(data / "adult/adult.data", header=None, nrows=8000, skipinitialspace=True)
    assert_legible(plot.tree(model.fit(table.iloc[:, :-1], table.iloc[:, -1])))
