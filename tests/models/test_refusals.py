"""What cannot be saved, and files that are foreign, damaged or inconsistent."""

import copy
import json
import os
import pickle
import random
import re
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn import tree
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import tenalgos as ta
from tenalgos.io.models import container
from tests.models.samples import FIXTURES, SAMPLES, X, answers, fitted, y

N_MUTATIONS = int(os.environ.get("TENALGOS_MUTATIONS", "30"))  # of each sample
ODD_VALUES = [None, True, -1, 0, 1, 2, 10**9, 10**30, 0.5, "", "full", [], [0], [[]], {}]
ODD_VALUES += [{"$float": "nan"}, {"$float": "inf"}, {"$tuple": []}, {"$import": "os"}]


class Subclass(ta.GaussianNB):
    pass


def fixture(name):
    return FIXTURES / "v1" / f"{name}.safetensors"


def refused(path, cause=""):
    return pytest.raises(ValueError, match=f"^{re.escape(str(path))} cannot be loaded: .*{cause}")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (tree.DecisionTreeClassifier(), r"sklearn.*DecisionTreeClassifier is not a model of"),
        (ta.AdaBoostClassifier(tree.ExtraTreeClassifier()), r"estimator_.*sklearn.*ExtraTree"),
        (make_pipeline(StandardScaler(), ta.SVC()), "StandardScaler is not a model of tenalgos"),
        (make_pipeline(ta.KMeans(2), ta.SVC()), "must be a TableEncoder and then one estimator"),
        (Subclass(), "Subclass is a subclass of GaussianNB"),
        (ta.AdaBoostClassifier(Subclass()), "Subclass is a subclass of GaussianNB"),
        (ta.KNeighborsClassifier(weights=np.ones_like), "parameters.weights: .* cannot hold"),
        (ta.KMeans(2, init=lambda X, k, random_state: X[:k]), "parameters.init: .* this function"),
        (ta.SVC(C=2, class_weight={0: Fraction(1, 2)}), "class_weight.* this Fraction"),
    ],
)
def test_what_cannot_be_stored_is_named_and_the_old_file_stays(model, cause, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"This {type(model).__name__} cannot be saved: .*{cause}"):
        ta.save(model.fit(X, y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_other_refusals_at_saving(path):
    months = pd.period_range("2020-01", periods=3, freq="M").to_numpy()
    cut = copy.copy(fitted("kmeans"))
    cut.cluster_centers_ = cut.cluster_centers_[:, :2]
    for model, cause in [
        (ta.KMeans(), "KMeans cannot be saved: it is not fitted"),
        (ta.GaussianNB().fit(X, months[y]), "classes_.* cannot hold this Period"),
        (cut, "cluster_centers_: it has 2 features, and the model 3"),
        (make_pipeline(fitted("encoder"), ta.SVC()), "its model is not fitted"),
        (make_pipeline(fitted("encoder"), fitted("svc")), "its model takes 3"),
        ({"a": 1}, "dict cannot be saved: it is not a model"),
        (str(path), "str cannot be saved: it is not a model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ta.save(model, path)
    assert not path.exists()


def test_paths_that_do_not_work_are_os_errors(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        ta.load(path)
    with pytest.raises(OSError, match=path.parent.name):
        ta.load(path.parent)
    with pytest.raises(OSError, match="cannot be written"):
        ta.save(fitted("svr"), path / "below")


def test_foreign_files(path):
    for content in b"", b"a,b\n1,2\n" * 9, pickle.dumps(fitted("svr")), b"\x02" + bytes(7) + b"{}":
        path.write_bytes(content)
        with refused(path, "not a model file"):
            ta.load(path)
    save_file({"weights": X}, path, {"format": "pt"})
    with refused(path, "not a model file"):
        ta.load(path)


def test_a_later_format(path):
    save_file({}, path, {"tenalgos": json.dumps({"version": container.VERSION + 1})})
    with refused(path, f"format version {container.VERSION + 1}.*upgrade tenalgos"):
        ta.load(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_cut_or_damaged_bytes(name, path):
    content, draw = fixture(name).read_bytes(), random.Random(0)
    for _ in range(N_MUTATIONS // 3):
        at = draw.randrange(len(content))
        path.write_bytes(content[:at])
        with refused(path, "cut short" if at >= 64 else ""):
            ta.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        with refused(path):
            ta.load(path)


@pytest.mark.parametrize(
    ("name", "field", "at", "value", "cause"),
    [
        ("kmeans", "labels_", 0, 3, "labels_: 3 is not from 0 to 2"),
        ("kmeans", "cluster_centers_", 0, np.nan, "cannot hold nan"),
        ("mixture", "weights_", 0, 0, "should be 1"),
        ("mixture_tied", "precisions_cholesky_", 0, 0, "must have a positive diagonal"),
        ("mixture_diag", "covariances_", 0, -1, "must have a positive diagonal"),
        ("bernoulli_nb", "feature_log_prob_", 0, 2, "cannot hold 2.0"),
        ("multinomial_nb", "class_log_prior_", 0, np.inf, "cannot hold inf"),
        ("cart", "means", 0, -1, "a class has a negative share"),
        ("gaussian_nb", "class_prior_", slice(None), 0, "every prior is 0"),
        ("adaboost_c45", "estimator_weights_", 0, 0, "first round has no say"),
        ("encoder", "scales_", 0, 0, "one of scales_ is 0"),
        ("adaboost_nb", "classes", 0, ord("x"), "a round has other classes"),
        ("encoder", "modes_", 0, 9, "no category"),
        ("knn", "codes", 0, 3, "a code is of no class"),
        ("knn", "codes", 0, -1, "codes: -1"),
        ("neighbors_sparse", "rows.1", 0, 200, "columns are out of range"),
        ("neighbors_sparse", "rows.1", 0, -1, "columns are out of range"),
        ("neighbors_sparse", "rows.2", 1, 9, "row bounds do not rise"),
        ("categorical_nb", "n_categories_", 0, 1, "does not add up"),
        ("cart_outputs", "feature", 0, 3, "feature: 3 is not from -2 to 2"),
        ("cart_outputs", "feature", -1, 0, "a leaf has a feature"),
        ("cart_outputs", "threshold", 0, np.nan, "must be NaN for the tests of categories"),
        ("cart_outputs", "n_children", -1, 2, "does not add up"),
        ("cart_outputs", "n_children", [0, -1], [0, 2], "cycle"),
        ("cart_outputs", "missing_branch", 0, 2, "no branch"),
        ("cart_outputs", "missing_branch", 0, -1, "no branch"),
        ("c45", "link_branch", 0, 9, "no branch"),
        ("c45", "link_code", -1, 9, "no category"),
        ("c45", "link_code", 1, 0, "out of order"),
        ("c45", "tie_order", slice(None), 0, "a class twice"),
        ("adaboost", "later_trees.0.feature", 0, 4, "later_trees: item 0: feature: 4"),
        ("svc", "support_counts", 0, 99, "does not add up"),
        ("svc_precomputed", "support", 0, 24, "support: 24 is not from 0 to 23"),
    ],
)
def test_an_index_out_of_place_is_named(name, field, at, value, cause, path):
    model, arrays = container.read(fixture(name))
    arrays[f"model.fitted.{field}"].flat[at] = value
    container.write(path, model, arrays)
    with refused(path, cause):
        ta.load(path)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("class", "os.system", "'os.system' is none of"),
        ("parameters", {"backend": "cupy"}, "no parameter 'backend'"),
        ("parameters", {"init": {"$array": "model.fitted.labels_"}}, "array value is malformed"),
        ("parameters", {"init": {"$pickle": "cos"}}, "tag is unknown"),
        ("parameters", {}, "nothing uses its array 'model.parameters.init'"),
        ("parameters", {"init": json.loads("[" * 1500 + "]" * 1500)}, "nested too deeply"),
        ("fitted", None, "not fitted"),
    ],
)
def test_a_record_that_no_save_wrote(key, value, cause, path):
    model, arrays = container.read(fixture("kmeans"))
    model["$model"][key] = value
    container.write(path, model, arrays)
    with refused(path, cause):
        ta.load(path)


def test_a_generator_cannot_read_past_its_state(path):
    ta.save(ta.KMeans(2, random_state=np.random.RandomState(0)).fit(X), path)
    model, arrays = container.read(path)
    model["$model"]["parameters"]["random_state"]["$random_state"]["state"]["pos"] = 10**6
    container.write(path, model, arrays)
    with refused(path, "position must be between"):
        ta.load(path)


def slots(value):
    """Each place in a JSON value, as its holder and key."""
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if (
                key != "parameters"
            ):  # they may be valid and yet not suit the fit, as after set_params
                yield from slots(value[key])


def mutate(model, arrays, draw):
    if draw.random() < 0.4:
        holder, key = draw.choice(list(slots(model)))
        if draw.random() < 0.2:
            del holder[key]
        else:
            holder[key] = draw.choice(ODD_VALUES)
        return
    array = arrays[name := draw.choice(sorted(arrays))]
    if array.size and draw.random() < 0.6:
        cells, odd = array.reshape(-1), draw.choice([-2, -1, 0, 1, 2, 3, 9, 2**31, np.nan, np.inf])
        with np.errstate(invalid="ignore"):
            cells[draw.randrange(array.size)] = np.array(odd).astype(array.dtype)
        return
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(draw.choice(["?", "i1", "i4", "u8", "f2", "f4"]))
    others = [array[1:], array[..., :-1], array[:0], array[::-1], array[None], array.T, cast]
    arrays[name] = draw.choice([*others, np.concatenate([array, array])]).copy()


def under_its_names(model, rows):
    """A model with other column names is a sound model of another table."""
    names = getattr(model, "feature_names_in_", getattr(model, "columns_", None))
    if names is None or isinstance(model, Pipeline):
        return rows
    return pd.DataFrame(rows).iloc[:, : len(names)].set_axis(names, axis=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_model_is_refused_or_answers_within_bounds(name, path, monkeypatch):
    """The checksum is right. The portable kernels raise where compiled ones would read on."""
    monkeypatch.setenv("TENALGOS_KERNELS", "portable")
    original, draw, refusals = container.read(fixture(name)), random.Random(0), []
    for _ in range(N_MUTATIONS):
        mutate(*(mutant := copy.deepcopy(original)), draw)
        monkeypatch.setattr(container, "read", lambda _, mutant=mutant: mutant)
        tracemalloc.start()
        try:
            model = ta.load(path)
        except ValueError as error:
            refusals.append(error)
            continue
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 2**21
        answers(model, under_its_names(model, SAMPLES[name][1]))
    assert N_MUTATIONS / 3 < len(refusals) < N_MUTATIONS
